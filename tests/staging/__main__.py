"""Build generated trees twice: from wheelforge's staged copy, and plainly in the user's clean checkout.

    nox -s staging                             the long run
    nox -s staging -- --seed 7 --trees 1       one of its trees again

It tests the wheelforge of the Python that runs it. For another, name a Python that has the build backends:
`PYTHONPATH=tests OTHER/bin/python -m staging --python .venv/bin/python`.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from staging import recipe
from staging.compare import differences


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="of the first tree; the others count on")
    parser.add_argument("--trees", type=int, default=recipe.TREES)
    parser.add_argument("--python", type=Path, default=sys.executable, help="which runs `-m build`")
    return parser.parse_args()


def judge(seed, python):
    """Keeps the folder of a tree that fails."""
    folder = Path(tempfile.mkdtemp(prefix=f"staging-{seed}-")).resolve()
    tree = recipe.generate(seed)
    try:
        found = differences(tree, folder, python)
        verdict = "different" if found else "same"
    except subprocess.CalledProcessError as error:
        found = [f"{error}\n{(error.stdout + error.stderr)[-1000:]}"]
        verdict = "not built"
    print(f"{seed}: {verdict}: {tree}", flush=True)
    if found:
        print("\n".join(f"    {line}" for line in [*found[:6], f"kept in {folder}"]), flush=True)
    else:
        shutil.rmtree(folder)
    return verdict


def main():
    arguments = parse_arguments()
    seeds = range(arguments.seed, arguments.seed + arguments.trees)
    verdicts = Counter(judge(seed, arguments.python.absolute()) for seed in seeds)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    print(f"{sum(os.times()[:4]):.0f} s of CPU")
    return 0 if set(verdicts) == {"same"} else 1


if __name__ == "__main__":
    sys.exit(main())
