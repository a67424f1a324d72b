"""`python -m dlopen`: the long run. An environment with a disagreement is kept."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from dlopen.compare import compare_seeds

parser = argparse.ArgumentParser(prog="python -m dlopen")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=1000)
options = parser.parse_args()
folder = Path(tempfile.mkdtemp(prefix="dlopen-")).resolve()
tally = compare_seeds(range(options.first, options.first + options.count), folder)
for answer, number in tally.answers.most_common():
    print(f"{number:6}  {answer}")
print(*tally.disagreements, sep="\n")
print(f"{options.count} environments with {tally.answers.total()} libraries")
print(f"{len(tally.disagreements)} disagreements")
if tally.disagreements:
    sys.exit(f"They are in {folder}")
shutil.rmtree(folder)
