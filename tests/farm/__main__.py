"""Build the farm of examples/farm. `nox -s farm` runs this, and a second run resumes the first.

A matrix with a `test` is built to the end. The others take hours, so they are stopped once nvcc has compiled
kernels for the matrix's targets, unless --whole is given.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from projects import ROOT

from farm.first_kernels import first_kernels
from wheelforge.matrix.load import load_plan, without_bases

FARM = ROOT / "examples" / "farm"


def matrices():
    return {path.stem: path for path in without_bases(sorted(FARM.glob("*.yaml")))}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="farm", description=__doc__)
    parser.add_argument("names", nargs="*", help="the matrices to build (default: all)")
    parser.add_argument("--whole", action="store_true", help="build the long ones to the end too")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "farm", help="for wheels and caches")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - matrices().keys():
        parser.error(f"the farm has no {', '.join(sorted(unknown))}")
    return arguments


def outcome(matrix, arguments):
    (cell,) = load_plan(matrix).cells
    command = [sys.executable, "-m", "wheelforge", "build", "-m", FARM, "--only", f"{matrix.stem}/*"]
    command += ["--engine", arguments.engine, "-o", arguments.folder / "wheelhouse"]
    if cell.test or arguments.whole:
        failed = subprocess.run(command, check=False).returncode
        return "FAILED" if failed else "built and checked"
    kernels = first_kernels(command, arguments.folder / matrix.stem)
    asked = {str(target) for target in cell.targets if not target.ptx}
    if kernels.keys() != asked:
        return f"FAILED: kernels were compiled for {', '.join(kernels) or 'no target'}"
    return "only started: " + ", ".join(f"{count} kernels for {target}" for target, count in kernels.items())


def main():
    arguments = parse_arguments()
    found = matrices()
    outcomes = {name: outcome(found[name], arguments) for name in arguments.names or found}
    for name, text in outcomes.items():
        print(f"{name:20} {text}")
    print(f"On a GPU: wheelforge test {arguments.folder / 'wheelhouse'} -m {FARM}")
    return int(any(text.startswith("FAILED") for text in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
