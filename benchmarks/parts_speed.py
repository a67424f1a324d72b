"""What `build --part` gains, and what the launcher costs, each side by side with the plain way.

    python benchmarks/parts_speed.py [parts] [launcher] [--kernels N…]

`parts` builds 16 like CUDA files for one target with the local engine: once whole, and then as four parts and
a last build, each with a cache of its own. It does so for each size of file in `--kernels`.
Prints a Markdown table, and exits 1 if a goal is missed. Toolchains are downloaded before any clock starts.
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from projects import cache_with_downloads, tiny_project

from wheelforge.build.environment import build_environment
from wheelforge.build.provision import Provision
from wheelforge.build.session import Observer, Options, open_session
from wheelforge.matrix.load import load_plan

FILES = 16
PARTS = 4
CALLS = 31
KERNEL = """
__global__ void series{name}(float* x) {{
  float sum = x[threadIdx.x];
#pragma unroll
  for (int i = 1; i <= 24; ++i) sum += sinf(sum * i + {number}) / (x[i] + i);
  x[threadIdx.x] = sum;
}}
"""
COMPILE_THE_OTHERS = """
for name in sorted(os.listdir("more")):
    subprocess.check_call(["nvcc", "-Xcompiler=-fPIC", "-c", f"more/{name}", "-o", f"{name}.o"])
    self.extensions[0].extra_objects.append(f"{name}.o")
"""


def timed(function, *arguments, **options):
    """The seconds on the clock, and the CPU time of the processes that it starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    function(*arguments, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def locked_project(folder):
    project = tiny_project(folder)
    project.env = {"PYTHONDONTWRITEBYTECODE": ""}  # Or each run would compile the libraries' Python anew.
    project.run("lock", "--engine", "local").passed()
    return project


def parts(folder, arguments):
    for size in arguments.kernels:
        (folder / str(size)).mkdir()
        yield from parts_of_size(folder / str(size), size)


def parts_of_size(folder, size):
    project = locked_project(folder)
    project.setup(before=COMPILE_THE_OTHERS)
    for file in range(FILES):
        kernels = [KERNEL.format(name=f"{file}_{number}", number=number) for number in range(size)]
        project.write(f"more/k{file}.cu" if file else "k.cu", "".join(kernels))
    # This installs what only a whole build needs, and compiles one small file.
    tiny_project(folder / "warm-up", project.folder / "matrix.lock").build("--locked").passed()

    def build_on(machine, *words):
        cache = folder / machine
        if not cache.exists():
            cache_with_downloads(cache)
        output = folder / f"{machine} wheels"
        return timed(lambda: replace(project, cache=cache).build("--locked", "-o", output, *words).passed())

    whole = build_on("whole")
    cache_with_downloads(folder / "last")
    times = []
    for number in range(1, PARTS + 1):
        times.append(build_on(f"part {number}", "--part", f"{number}/{PARTS}"))
        shutil.copytree(folder / f"part {number}/compiler", folder / "last/compiler", dirs_exist_ok=True)
    last = build_on("last")
    (in_one_go,), (from_parts,) = (folder.glob(f"{name} wheels/*.whl") for name in ("whole", "last"))
    if in_one_go.read_bytes() != from_parts.read_bytes():
        sys.exit("the wheel from parts differs from the one built in one go")
    for index, clock in enumerate(("wall", "CPU")):
        slowest = max(each[index] for each in times)
        name = f"slowest of {PARTS} parts ({slowest:.1f} s) and the last build ({last[index]:.1f} s), {clock}"
        yield f"{size} kernels a file: {name}", whole[index], slowest + last[index], 0.45


def launcher(folder, arguments):
    """The baseline is the same wrapper script, with the launcher told to stand aside."""
    project = locked_project(folder)
    os.environ["WHEELFORGE_CACHE"] = str(project.cache)
    plan = load_plan(project.folder)
    with open_session(plan, Options(engine="local"), Observer(lambda *unused: None, print)) as session:
        workspace = session.workspace(plan.cells[0])
        toolchain = Provision(workspace, session.lock, session.engine).toolchain()
        env = build_environment(workspace, toolchain, toolchain.python, toolchain.python, project.folder)
        command = [env["CC"], "-O2", "-c", "trivial.c", "-o", "trivial.o"]
        ways = {"plain": env | {"WHEELFORGE_NESTED": "1"}, "miss": env, "hit": env}
        seconds = {way: [] for way in ways}
        for number in range(CALLS):
            project.write("trivial.c", f"int value(void) {{ return {number}; }}\n")
            for way, variables in ways.items():
                _, cpu = timed(subprocess.run, command, cwd=project.folder, env=variables, check=True)
                seconds[way].append(cpu)
        if [event for event, _ in workspace.read_journal().cache_uses] != ["compiled", "reused"] * CALLS:
            sys.exit("the calls did not miss and hit in turn")
    plain = statistics.median(seconds["plain"])
    for way in ("hit", "miss"):
        yield f"A trivial C file, cache {way}, CPU", plain, statistics.median(seconds[way]), 2


def main():
    tables = {"parts": parts, "launcher": launcher}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help="parts or launcher (default: both)")
    parser.add_argument("--kernels", type=int, nargs="+", default=[3, 30], help="in a file (default: 3 30)")
    arguments = parser.parse_args()
    if not set(arguments.rows) <= set(tables):
        parser.error("a row is parts or launcher")
    print(f"On {len(os.sched_getaffinity(0))} cores\n")
    print("| Run | Baseline, s | This, s | Ratio | Goal | |\n|---|--:|--:|--:|---|---|")
    missed = False
    for name in arguments.rows or tables:
        with tempfile.TemporaryDirectory() as folder:
            for run, baseline, seconds, goal in tables[name](Path(folder), arguments):
                met = seconds / baseline <= goal
                figures = f"{baseline:.3g} | {seconds:.3g} | {seconds / baseline:.2f}"
                print(f"| {run} | {figures} | at most {goal} | {'met' if met else 'MISSED'} |", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
