"""Time `wheelforge build` against plain cibuildwheel, side by side, both in Docker.

    python benchmarks/build_speed.py [matrix] [recording] [tree] [torch]

`torch` builds an extension for five Pythons, three times. That takes long, so it runs only when it is named.
`tree` needs no Docker: it takes the CPU time of a run with nothing to do, on a small tree and a large one.
Nor does `recording`: it holds a local build against one that cannot be traced.
Prints a Markdown table, and exits 1 if a goal is missed. Toolchains are downloaded before any clock starts.
"""

import argparse
import itertools
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import plain_cibuildwheel as plain

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from projects import ROOT, Project, cache_with_downloads, commit_all, git, tiny_project

from wheelforge.support.file_digests import SETTLING_NS

LARGE_TREE = 50_000
TORCH_OPS = ROOT / "benchmarks" / "torch_ops"


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def cpu_timed(function, *arguments, **options):
    """User and system time of the processes that it starts, and of theirs."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    function(*arguments, **options)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ours(project, status, *words, engine="docker"):
    run = project.build("--locked", *words, engine=engine).passed()
    assert {cell["status"] for cell in run.cells.values()} == {status}, run.out


def prepared(source, folder, matrix=None):
    project = Project(shutil.copytree(source, folder / "project"), cache_with_downloads(folder / "cache"))
    if matrix:
        project.write("matrix.yaml", matrix)
    return project, plain.download(project.folder)


def forget_builds(project, folder):
    shutil.rmtree(project.wheelhouse)
    project.cache = cache_with_downloads(folder / "another cache")


def matrix(folder):
    project, cells = prepared(ROOT / "benchmarks" / "sorting", folder)
    by_cuda = [list(group) for _, group in itertools.groupby(cells, lambda each: each.cell.toolkit)]
    baseline = sum(timed(plain.build, project.folder, group) for group in by_cuda)
    cold = timed(ours, project, "built")
    yield "Cold matrix", baseline, cold, "3.3× faster", baseline / cold >= 3.3

    # cibuildwheel keeps nothing between runs, so its cold time is also its time for these two.
    again = statistics.median(timed(ours, project, "reused") for _ in range(5))
    yield "Again, nothing changed", baseline, again, "under 2 s, 100× faster", again < min(2, baseline / 100)
    with (project.folder / "src/sorting/__init__.py").open("a") as file:
        file.write("EDITED = True\n")
    edited = timed(ours, project, "built")
    yield "After an edit to a `.py` file", baseline, edited, "14× faster", baseline / edited >= 14

    forget_builds(project, folder)
    theirs = timed(plain.build, project.folder, cells[-1:])
    one = timed(ours, project, "built", "--only", cells[-1].cell.id)
    yield "One cold cell", theirs, one, "at most 1.15× the time", one / theirs <= 1.15


def recording(folder):
    """The baseline is the same cold build where ptrace is refused, so that nothing is recorded."""
    # With one target there is least compiling for the tracer's cost to hide behind.
    one_cell = "cuda: 13.0\npython: 3.12\nsm: [90]\n"
    matrices = {
        ROOT / "benchmarks" / "sorting": one_cell,
        ROOT / "examples" / "torch_extension": one_cell + "torch: 2.11.0\n",
    }
    for source, text in matrices.items():
        project, _ = prepared(source, folder / source.name, text)
        traced = project.program
        untraced = (sys.executable, ROOT / "tests" / "no_ptrace.py", *traced)
        times = {traced: [], untraced: []}
        # In this order, a machine that slows down or speeds up favours neither.
        for number, program in enumerate([untraced, traced, traced, untraced]):
            project.program = program
            times[program].append(timed(ours, project, "built", engine="local"))
            forget_builds(project, folder / source.name / str(number))
        without, recorded = statistics.mean(times[untraced]), statistics.mean(times[traced])
        name = f"{source.name}: one cold cell, recorded"
        yield name, without, recorded, "at most 1.05× the time", recorded / without <= 1.05


def one_and_five(project, cells):
    """The seconds for the first Python, and for that build and one of the other four together."""
    one = timed(ours, project, "built", "--only", cells[0].cell.id)
    others = []
    for each in cells[1:]:
        others += ["--only", each.cell.id]
    return one, one + timed(ours, project, "built", *others)


def torch(folder):
    """Each CUDA file includes torch/extension.h. cibuildwheel always builds the untouched project."""
    project, cells = prepared(TORCH_OPS, folder)
    their_one = timed(plain.build, project.folder, cells[:1])
    their_five = their_one + timed(plain.build, project.folder, cells[1:])
    one, five = one_and_five(project, cells)
    yield "torch_ops: one cold cell", their_one, one, "at most 1.15× the time", one / their_one <= 1.15
    yield "torch_ops: five Pythons", their_five, five, "no slower", five <= their_five

    patch = folder / "faster.patch"
    cost = timed(lambda: project.run("tune", "--engine", "docker", "--output", patch).passed())
    git(project.folder, "apply", str(patch))
    forget_builds(project, folder)
    one, five = one_and_five(project, cells)
    name = f"torch_ops, tuned in {cost:.0f} s"
    yield f"{name}: one cold cell", their_one, one, "1.5× faster", their_one / one >= 1.5
    yield f"{name}: five Pythons", their_five, five, "3.5× faster", their_five / five >= 3.5


def tree(folder):
    """The baseline here is the same project without the added files."""
    project = tiny_project(folder)
    project.env = {"PYTHONDONTWRITEBYTECODE": ""}  # Or each run would compile the libraries' Python anew.
    project.build().passed()
    small = idle_cpu_time(project)
    yield "Nothing to do, 4 files (CPU)", small, small, "under 2 s", small < 2

    for number in range(LARGE_TREE):
        project.write(f"third_party/{number // 1000}/{number // 50}/{number}.h", f"// {number}\n" * 500)
    time.sleep(SETTLING_NS / 1e9)
    for place in ("outside git", "in git"):
        if place == "in git":
            git(project.folder, "init", "-q")
            # Packing in the background lengthens the hash in `git describe`, which rightly forces a build.
            git(project.folder, "config", "gc.auto", "0")
            commit_all(project.folder)
        ours(project, "built", engine="local")
        large = idle_cpu_time(project)
        yield f"Nothing to do, {LARGE_TREE:,} files {place} (CPU)", small, large, "under 3 s", large < 3

    git(folder, "clone", "-q", str(project.folder), "clone")
    clone = Project(folder / "clone", project.cache, project.env)
    time.sleep(SETTLING_NS / 1e9)
    ours(clone, "reused", engine="local")  # The first run in a folder has every file to hash.
    large = idle_cpu_time(clone)
    yield f"Nothing to do, {LARGE_TREE:,} files in a clone (CPU)", small, large, "under 3 s", large < 3


def idle_cpu_time(project):
    return statistics.median(cpu_timed(ours, project, "reused", engine="local") for _ in range(5))


def main():
    functions = (matrix, torch, recording, tree)
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    names = parser.parse_args().parts or ["matrix", "recording", "tree"]
    if not set(names) <= set(parts):
        parser.error(f"a part is one of {', '.join(parts)}")
    print(f"On {len(os.sched_getaffinity(0))} cores\n")
    print("| Run | Baseline, s | wheelforge, s | Speed-up | Goal | |\n|---|--:|--:|--:|---|---|")
    missed = False
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for run, theirs, seconds, goal, met in parts[name](Path(folder)):
                figures = f"{theirs:.1f} | {seconds:.1f} | {theirs / seconds:.2f}×"
                print(f"| {run} | {figures} | {goal} | {'met' if met else 'MISSED'} |", flush=True)
                missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
