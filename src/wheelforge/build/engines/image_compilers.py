"""For `image-cuda`: finding an image's own nvcc and gcc, and refusing those that do not fit the cell."""

import re
from pathlib import Path

from wheelforge.plan.cell import Cell
from wheelforge.support.errors import InputError
from wheelforge.toolchain.cuda_home import ImageCompilers

FIND_COMPILERS = """PATH="$PATH:/usr/local/cuda/bin"
for name in nvcc gcc g++; do echo "$name=$(readlink -f "$(command -v $name)")"; done
nvcc --version; echo "gcc-version=$(gcc -dumpversion)"; echo "path=$(command -v gcc):$(command -v g++)"
"""


def parse_image_compilers(cell: Cell, image_id: str, output: str) -> ImageCompilers:
    """`output` is what `FIND_COMPILERS` printed in the image."""
    found = dict(re.findall(r"^([\w+-]+)=(.+)$", output, re.MULTILINE))
    missing = [name for name in ("nvcc", "gcc", "g++") if not found.get(name, "").startswith("/")]
    if missing:
        raise InputError(
            f"the image {cell.image} has no {' or '.join(missing)}: add it, or drop `image-cuda`"
        )

    release = re.search(r"release (\d+\.\d+)", output)
    cuda = cell.toolkit
    if cuda is None or release is None or release[1] != str(cuda):
        has = f"CUDA {release[1]}" if release else "an nvcc that does not run"
        raise InputError(f"the image {cell.image} has {has}, but the cell is for CUDA {cell.cuda_version}")

    gcc_version = found.get("gcc-version", "0")
    newest = cuda.release.max_gcc
    if cuda.is_known and int(gcc_version.partition(".")[0]) > newest:
        raise InputError(
            f"the image {cell.image} has gcc {gcc_version}, but CUDA {cuda} takes gcc {newest} at most"
        )
    gcc, gxx = found["path"].split(":")
    return ImageCompilers(image_id, Path(found["nvcc"]), Path(gcc), Path(gxx))
