"""Time `wheelforge check --env`: on all cores and on two, with an empty cache and then for another GPU.

    python benchmarks/environment_speed.py [--env PATH] [--gpu NAME] [REQUIREMENT ...]

Without --env, the environment has torch, torchvision and their NVIDIA libraries, for Python 3.12, and is
compared with its wheels. Those stay in wheelforge's cache. Prints a Markdown table, and exits 1 if a goal
is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import check, run

from wheelforge.support.digest import digest
from wheelforge.support.file_digests import SETTLING_NS
from wheelforge.support.folders import cache_folder

REQUIREMENTS = ("torch==2.11.0", "torchvision==0.26.0")
PYTHON = "--python-version=3.12"
OTHER_GPU = "A100"
SECONDS_ON_16_CORES = 6
BUSY_CORES_OF_TWO = 1.7
SPEED_UP = 5
RUNS = 3
MEGABYTES = 400


def download(requirements):
    folder = cache_folder() / "corpus" / f"environment-{digest(*requirements)[:12]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
            wheels = Path(partial, "wheels")
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-cache-dir", "--dest", wheels]
            subprocess.run([*pip, "--only-binary=:all:", PYTHON, *requirements], check=True)
            wheels.replace(folder)
    return sorted(folder.glob("*.whl"))


def install(wheels, site):
    import uv  # --env does without it.

    command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--no-deps", "--no-index"]
    subprocess.run([*command, "--python", sys.executable, PYTHON, "--target", site, *wheels], check=True)


def ask(environment, gpu, cache, cores):
    command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, "-m", "wheelforge", "check"]
    with tempfile.TemporaryFile() as output:
        cost, _ = run([*command, "--env", environment, "--gpu", gpu], output, cache)
        # An environment may fail the check. A crash exits 1 too, but reports nothing.
        if not output.tell():
            sys.exit("the check ended without a report")
    return cost


def two_questions(environment, gpu, cores):
    """The median cost of a first question, and that of a second."""
    firsts, seconds = [], []
    for _ in range(RUNS if len(cores) > 2 else 1):
        with tempfile.TemporaryDirectory() as cache:
            firsts.append(ask(environment, gpu, cache, cores))
            seconds.append(ask(environment, OTHER_GPU, cache, cores))
    return [sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2] for costs in (firsts, seconds)]


def measure(environment, gpu, rows, goals):
    available = sorted(os.sched_getaffinity(0))
    for count in sorted({len(available), min(len(available), 2)}, reverse=True):
        first, second = two_questions(environment, gpu, available[:count])
        rows[f"First question, {count} cores"] = first
        rows[f"Another GPU, {count} cores"] = second
        ratio = first.seconds / second.seconds
        goals[f"On {count} cores a second question is {SPEED_UP} times as fast ({ratio:.1f})"] = (
            ratio >= SPEED_UP
        )
        peak = max(first.megabytes, second.megabytes)
        goals[f"On {count} cores no process takes {MEGABYTES} MB"] = peak < MEGABYTES
        if count == 2:
            goals[f"{BUSY_CORES_OF_TWO} of 2 cores are busy"] = first.cpu / first.seconds >= BUSY_CORES_OF_TWO
        if count >= 16:
            goals[f"It takes at most {SECONDS_ON_16_CORES} s"] = first.seconds <= SECONDS_ON_16_CORES


def measure_requirements(requirements, gpu, rows, goals):
    wheels = download(requirements)
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site-packages")
        install(wheels, site)  # This also brings both contenders' files into the page cache.
        time.sleep(SETTLING_NS / 1e9)  # A newer file is not cached.
        measure(site, gpu, rows, goals)
        _, code = run(
            [sys.executable, "-m", "wheelforge", "check", "--env", site, "--gpu", gpu], cache=folder
        )
    installed = next(iter(rows.values()))
    packed = check(*wheels, options=("--gpu", gpu, "--allow-jit", "--allow-specialized"))
    rows[f"`check` on the {len(wheels)} wheels"] = packed
    goals["The environment passes"] = code == 0
    goals["It takes no longer than its wheels"] = installed.seconds <= packed.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("requirements", nargs="*", default=REQUIREMENTS, metavar="REQUIREMENT")
    parser.add_argument("--env", help="an environment that is installed already")
    parser.add_argument("--gpu", default="H100", help="the GPU of the first question")
    arguments = parser.parse_args()
    rows, goals = {}, {}
    if arguments.env:
        measure(arguments.env, arguments.gpu, rows, goals)
    else:
        measure_requirements(arguments.requirements, arguments.gpu, rows, goals)

    print("| Run | Seconds | CPU seconds | CPU over wall | Largest process, MB |\n|---|--:|--:|--:|--:|")
    for name, cost in rows.items():
        busy = cost.cpu / cost.seconds
        print(f"| {name} | {cost.seconds:.1f} | {cost.cpu:.1f} | {busy:.2f} | {cost.megabytes:.0f} |")
    print()
    for text, met in goals.items():
        print(f"- {text}: {'met' if met else 'MISSED'}.")
    return 0 if all(goals.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
