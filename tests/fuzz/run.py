"""Fuzz the readers with atheris, each in a process of its own.

    python tests/fuzz/run.py [--runs N] [--seed N] [READER ...]

An input that raises anything but the reader's own error, hangs or exhausts memory is saved to the current
folder, and the exit code is 1.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

READERS = ("fatbin", "cubin", "ptx", "file", "matrix")
LIMITS = ("-timeout=20", "-rss_limit_mb=2500", "-max_len=40000")


def fuzz(reader, runs, seed):
    with atheris.instrument_imports(include=["wheelforge"]):
        harness = importlib.import_module("harnesses").HARNESSES[reader]
    folder = Path(tempfile.mkdtemp())
    for number, data in enumerate(harness.seeds()):
        (folder / str(number)).write_bytes(data)
    options = [f"-runs={runs}", f"-seed={seed}", f"-artifact_prefix=fuzz-{reader}-", "-verbosity=0"]
    atheris.Setup([sys.argv[0], *options, *LIMITS, "-print_final_stats=1", str(folder)], harness.read)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "readers", nargs="*", metavar="READER", help=f"of {', '.join(READERS)} (default: all)"
    )
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="0 takes a new one")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        fuzz(arguments.readers[0], arguments.runs, arguments.seed)
    failed = []
    for reader in arguments.readers or READERS:
        print(f"Fuzzing the {reader} reader", flush=True)
        options = ["--child", f"--runs={arguments.runs}", f"--seed={arguments.seed}", reader]
        # libFuzzer ends the process without any clean-up, so the child's files are removed from here.
        with tempfile.TemporaryDirectory() as folder:
            if subprocess.call([sys.executable, __file__, *options], env={**os.environ, "TMPDIR": folder}):
                failed.append(reader)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
