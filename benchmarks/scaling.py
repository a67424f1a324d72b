"""How time and memory grow with kernels, cells, matrices, a bundle's size and earlier releases.

    python benchmarks/scaling.py [kernels] [cells] [farm] [merge] [output] [releases]

The wheels are synthetic: 100 kernels to a fatbin, names of 200 characters, four targets. torch has about
20,000 kernels.
"""

import contextlib
import json
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measuring import check, run

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import binary_samples as samples
import bundle_wheels
import projects

from wheelforge.support.digest import file_digest
from wheelforge.support.folders import cache_folder


def write_wheel(path, kernels):
    def fatbin(first):
        names = [f"_Z200k{number:0199}v" for number in range(first, first + 100)]
        targets = (80, 86, 89, 90)
        return samples.fatbin(
            *(samples.entry(samples.cubin(names, sm), sm=sm, compression="lz4") for sm in targets)
        )

    members = {
        "demo/libdemo.so": samples.library(b"".join(map(fatbin, range(0, kernels, 100)))),
        "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n",
    }
    path.write_bytes(samples.zipped(members))


def kernels_table():
    print("| Kernels | Seconds | Peak, MB |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        wheel = Path(folder, "demo-1.0-py3-none-linux_x86_64.whl")
        for kernels in (2_000, 20_000, 200_000):
            # Aside, or its memory would count as the check's.
            pool.submit(write_wheel, wheel, kernels).result()
            cost = min((check(wheel) for _ in range(3)), key=lambda cost: cost.seconds)
            print(f"| {kernels:,} | {cost.seconds:.2f} | {cost.megabytes:.0f} |", flush=True)


def cells_table():
    print("\n| Cells | Seconds | Peak, MB |\n|--:|--:|--:|")
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        for cells in (1_000, 10_000, 50_000):
            sets = "".join(f"  s{number}: [80, 86, 90+ptx]\n" for number in range(cells // 25))
            axes = "cuda: [12.6, 12.8, 12.9, 13.0, 13.2]\npython: [3.10, 3.11, 3.12, 3.13, 3.14]\n"
            Path(file.name).write_text(f"{axes}sm:\n{sets}")
            cost, code = run([sys.executable, "-m", "wheelforge", "plan", "-m", file.name])
            assert code == 0
            print(f"| {cells:,} | {cost.seconds:.2f} | {cost.megabytes:.0f} |", flush=True)


def farm_table():
    """Each matrix extends one base, and has 12 cells."""
    print("\n| Matrices | Seconds | CPU seconds | Peak, MB |\n|--:|--:|--:|--:|")
    base = "cuda: [12.8, 13.0]\ntorch: [2.9, 2.10]\npython: [3.11, 3.12, 3.13]\nsm: [80, 86, 90+ptx]\n"
    for matrices in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "base.yaml").write_text(base)
            for number in range(matrices):
                own = f"project: {{pypi: ops{number}==1.0}}\nenv: {{OPS_CUDA: 1}}\nforce-targets: true\n"
                Path(folder, f"ops{number}.yaml").write_text(f"extends: base.yaml\n{own}")
            runs = [run([sys.executable, "-m", "wheelforge", "plan", "-m", folder]) for _ in range(3)]
        assert all(code == 0 for _, code in runs)
        cost = min((cost for cost, _ in runs), key=lambda cost: cost.seconds)
        print(f"| {matrices:,} | {cost.seconds:.2f} | {cost.cpu:.2f} | {cost.megabytes:.0f} |", flush=True)


def write_cell_wheels(size):
    project = bundle_wheels.Project(None, f"{bundle_wheels.TWO_CUDAS}bundle: [cuda]\n")
    for cell in project.plan.cells:
        project.leave_wheel(cell, padding=bytes(size // 2))


def merge_table():
    """Two builds of one library, with its check. The bulk is zeros, so the times are lower bounds."""
    print("\n| Unpacked, MB | Seconds | CPU seconds | Peak, MB |\n|--:|--:|--:|--:|")
    for megabytes in (20, 2_000):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_cell_wheels, megabytes * 10**6).result()
            cost, code = run([sys.executable, "-m", "wheelforge", "merge", "wheelhouse"])
        assert code == 0
        print(f"| {megabytes:,} | {cost.seconds:.1f} | {cost.cpu:.1f} | {cost.megabytes:.0f} |", flush=True)


def built_project(folder):
    """A folder with a matrix, its lock, a tiny project, and two real wheels of that."""
    project = projects.tiny_project(Path(folder))
    project.cache = cache_folder()
    (project.folder / "matrix.yaml").unlink()
    matrix = f"cuda: 13.0\npython: [3.11, 3.12]\nsm: [80]\nproject: {project.folder}\n"
    project.write("../matrix.yaml", matrix)
    project.build("-m", folder, "-o", Path(folder, "wheelhouse")).passed()
    project.folder = Path(folder)
    return project


def write_farm(project, folder, matrices):
    """Each matrix builds the project, and has its wheels under a version of its own."""
    (folder / "wheelhouse").mkdir(parents=True)
    matrix = (project.folder / "matrix.yaml").read_text()
    for number in range(matrices):
        (folder / f"m{number}.yaml").write_text(matrix)
        shutil.copy(project.folder / "matrix.lock", folder / f"m{number}.lock")
        for wheel in project.wheels:
            copy = folder / "wheelhouse" / wheel.name.replace("-1.0+", f"-1.{number}+")
            copy.hardlink_to(wheel)
            manifest = json.loads(Path(f"{wheel}.manifest.json").read_bytes())
            manifest |= {"wheel": copy.name, "matrix": f"m{number}"}
            Path(f"{copy}.manifest.json").write_text(json.dumps(manifest))


def seconds_to_stop(project, words):
    """From a SIGTERM, sent when the first cell has ended, to the exit."""
    child = project.start(*words)
    next(line for line in child.stderr if line.endswith(": reused\n"))
    start = time.perf_counter()
    child.terminate()
    child.communicate()
    return time.perf_counter() - start


def output_table():
    """`build` of a farm whose wheels are all in the output, and up to date."""
    print("\n| Matrices | Wheels | CPU seconds | Ratio | Peak, MB | SIGTERM, s |\n|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        project = built_project(folder)
        first = None
        for matrices in (200, 1_000):
            farm = Path(folder, str(matrices))
            write_farm(project, farm, matrices)
            words = ["build", "-m", farm, "-o", farm / "wheelhouse", "--engine", "local", "--locked"]
            cost, code = run([sys.executable, "-m", "wheelforge", *words])
            assert code == 0
            first = first or cost
            figures = f"{cost.cpu:.1f} | {cost.cpu / first.cpu:.1f} | {cost.megabytes:.0f}"
            stop = seconds_to_stop(project, words)
            print(f"| {matrices:,} | {2 * matrices:,} | {figures} | {stop:.1f} |", flush=True)


def write_earlier_releases(project, count):
    """As a build leaves them in a folder that is also an index."""
    listings = []
    sha256 = file_digest(project.wheels[-1])
    for number in range(count):
        wheel = project.wheelhouse / f"tiny-0.{number}-py3-none-any.whl"
        if not wheel.exists():
            wheel.hardlink_to(project.wheels[-1])
            Path(f"{wheel}.released").touch()
        listings.append({"file": wheel.name, "url": wheel.name, "sha256": sha256})
    (project.wheelhouse / "wheelforge-index.json").write_text(json.dumps({"version": 1, "wheels": listings}))


def releases_table():
    """`verify` of two wheels, beside earlier releases."""
    print("\n| Earlier releases | CPU seconds | Ratio | Peak, MB |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        project = built_project(folder)
        first = None
        for count in (400, 1_600):
            write_earlier_releases(project, count)
            command = [sys.executable, "-m", "wheelforge", "verify", project.wheelhouse, "-m", project.folder]
            runs = [run(command) for _ in range(3)]
            assert all(code == 0 for _, code in runs)
            cost = min((cost for cost, _ in runs), key=lambda cost: cost.cpu)
            first = first or cost
            print(
                f"| {count:,} | {cost.cpu:.2f} | {cost.cpu / first.cpu:.1f} | {cost.megabytes:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    tables = {"kernels": kernels_table, "cells": cells_table, "farm": farm_table, "merge": merge_table}
    tables |= {"output": output_table, "releases": releases_table}
    for name in sys.argv[1:] or tables:
        tables[name]()
