"""Time `wheelforge check` against `unzip` plus `cuobjdump --dump-elf-symbols`, side by side.

    python benchmarks/check_speed.py [CORPUS] [--only GLOB]

CORPUS is a folder of JSON files, each with a wheel's file name, SHA-256 and `pip download` arguments.
Without it, the same eleven wheels of tests/corpus_wheels are taken, so that figures stay comparable.
Prints a Markdown table, and exits 1 if a goal is missed. cuobjdump needs 6 GB of memory for torch.
"""

import argparse
import hashlib
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from unittest import mock

from measuring import check, run

from wheelforge.binary.formats import fatbin
from wheelforge.binary.formats.zipped import Zip
from wheelforge.binary.limits import Budget
from wheelforge.binary.readers.native import read_inventory
from wheelforge.toolchain.cuobjdump import find_cuobjdump

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))
import corpus  # noqa: E402

WHEELS = (
    "bitsandbytes-0.48.1-windows",
    "bitsandbytes-0.48.1",
    "cupy_cuda12x-13.6.0",
    "flashinfer_cubin-0.4.0",
    "nvidia_cuda_runtime-13.0.96",
    "nvidia_libmathdx_cu13-0.4.1.15",
    "nvidia_nvshmem_cu13-3.4.5",
    "torch-2.8.0",
    "torchvision-0.14.1",
    "torchvision-0.24.0",
    "xformers-0.0.32.post2",
)
SPEED_UP, MEGABYTES, SMALL_WHEEL_SECONDS = 4.5, 400, 0.4
SMALL_WHEEL_RUNS = 9
COLUMNS = (
    *("Wheel", "unzip + cuobjdump, s", "check, s", "Speed-up", "Inflating alone, s", "SHA-256 alone, s"),
    *("LZ4 and zstd alone, s", "cuobjdump peak, MB", "check peak, MB"),
)


def baseline(wheel, cuobjdump):
    """cuobjdump gets each ELF file and archive. Windows libraries, which it cannot read, cost it nothing."""
    with tempfile.TemporaryDirectory() as folder:
        cost, code = run(["unzip", "-q", wheel, "-d", folder])
        assert code == 0
        for path in filter(is_for_cuobjdump, sorted(Path(folder).rglob("*"))):
            more, code = run([cuobjdump, "--dump-elf-symbols", path])
            assert code in (0, 255), f"cuobjdump could not read {path}"
            cost += more
    return cost


def is_for_cuobjdump(path):
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"\x7fELF", b"!<ar")


def floor(wheel):
    """Seconds that one thread takes to inflate all members, hash them for RECORD and unpack their fatbins."""
    start, hashing = time.perf_counter(), 0.0
    with wheel.open("rb") as file:
        archive = Zip(file, Budget(wheel.stat().st_size))
        for block in (block for member in archive.members for block in archive.blocks(member)):
            hashing -= time.perf_counter()
            hashlib.sha256(block)
            hashing += time.perf_counter()
    inflating = time.perf_counter() - start - hashing
    return inflating, hashing, unpacking_time(wheel)


def unpacking_time(wheel):
    """The CPU time of the reader's calls of LZ4 and zstd."""
    seconds = []
    decompress = fatbin.decompress

    def timed_decompress(*arguments):
        start = time.thread_time()
        data = decompress(*arguments)
        seconds.append(time.thread_time() - start)
        return data

    with mock.patch.object(fatbin, "decompress", timed_decompress):
        read_inventory(wheel)
    return sum(seconds)


def aside(function, *arguments):
    """In another process: a child's peak memory is never counted lower than that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def print_row(name, theirs, ours, *alone):
    times = (f"{theirs.seconds:.2f}", f"{ours.seconds:.2f}", f"{theirs.seconds / ours.seconds:.1f}×")
    steps = [f"{seconds:.2f}" for seconds in alone]
    peaks = (f"{theirs.megabytes:.0f}", f"{ours.megabytes:.0f}")
    print("|", " | ".join([name, *times, *steps, *peaks]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, nargs="?")
    parser.add_argument("--only", default="*", metavar="GLOB", help="descriptions to take, by name")
    arguments = parser.parse_args()
    if arguments.corpus:
        descriptions = sorted(arguments.corpus.glob("*.json"))
    else:
        descriptions = [TESTS / "corpus_wheels" / f"{name}.json" for name in WHEELS]
    wheels = {path.stem: corpus.fetch(path) for path in descriptions if fnmatch(path.stem, arguments.only)}
    if not wheels:
        parser.error("no description of a wheel matches")
    cuobjdump = aside(find_cuobjdump, None)
    smallest = min(wheels.values(), key=lambda wheel: wheel.stat().st_size)
    small = statistics.median(check(smallest).seconds for _ in range(SMALL_WHEEL_RUNS))

    print("|", " | ".join(COLUMNS), "|\n|---" + "|--:" * (len(COLUMNS) - 1) + "|")
    rows = []
    for name, wheel in wheels.items():
        alone = aside(floor, wheel)  # First, so that both contenders find the wheel in the page cache.
        rows.append((baseline(wheel, cuobjdump), check(wheel), *alone))
        print_row(name, *rows[-1])
    theirs, ours, *alone = (sum(column[1:], column[0]) for column in zip(*rows, strict=True))
    print_row("Total, a command for each", theirs, ours, *alone)
    together = check(*wheels.values())
    print_row("Total, one command", theirs, together, *alone)

    speed_up, peak = theirs.seconds / ours.seconds, ours.megabytes
    goals = [
        (
            f"A command for each wheel is {speed_up:.2f}× as fast, on {os.cpu_count()} cores",
            SPEED_UP,
            speed_up >= SPEED_UP,
        ),
        (f"Peak memory for one wheel is {peak:.0f} MB", MEGABYTES, peak < MEGABYTES),
        (
            f"The smallest wheel takes {small:.2f} s (median)",
            SMALL_WHEEL_SECONDS,
            small < SMALL_WHEEL_SECONDS,
        ),
    ]
    print(
        f"\nCPU time: {theirs.cpu:.1f} s for unzip and cuobjdump, {ours.cpu:.1f} s for a command for each.\n"
    )
    least = sum(alone) / os.cpu_count() + small * len(wheels)
    print(
        f"Starting, and the three steps alone on all cores: {least:.1f} s, {theirs.seconds / least:.2f}×.\n"
    )
    for text, goal, met in goals:
        print(f"- {text}. Goal: {goal}, {'met' if met else 'MISSED'}.")
    return 0 if all(met for _, _, met in goals) else 1


if __name__ == "__main__":
    sys.exit(main())
