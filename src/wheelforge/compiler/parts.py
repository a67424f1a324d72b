"""`build --part K/N`: dividing a cell's CUDA files among machines, and keeping placeholders out of wheels.

Each part divides the files on its own, and all come to the same answer. `launcher/parts.py` then compiles the
part's files and writes placeholders for the others.
"""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wheelforge.binary.inventory import Inventory
from wheelforge.compiler.journal import CudaFile
from wheelforge.compiler.launcher.parts import PLACEHOLDER_MARK
from wheelforge.support.digest import digest
from wheelforge.support.errors import BuildError

# Every CUDA file costs at least its headers. They count as this many bytes of its own.
_HEADERS_AS_BYTES = 30_000
_LARGEST_PLACEHOLDER = 2**20


@dataclass(frozen=True)
class Part:
    """The K/N of `build --part`."""

    number: int
    """From 1."""
    count: int

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


def share_of(part: Part, files: Iterable[CudaFile], seed: str) -> set[str]:
    """Return the names of the files that this part compiles, balanced by estimated work.

    The seed decides which part gets the largest file. The estimate uses only what every machine knows: a
    stored profile would make the parts disagree.
    """
    ordered = sorted(files, key=lambda file: (-_work(file), file.source, file.name))
    own = (part.number + int(digest(seed), 16)) % part.count
    loads = [0] * min(part.count, len(ordered))
    share = set()
    # The largest file that is left goes to the share with the least work.
    for file in ordered:
        lightest = loads.index(min(loads))
        loads[lightest] += _work(file)
        if lightest == own:
            share.add(file.name)
    return share


def _work(file: CudaFile) -> int:
    """Estimate the cost of compiling a file. The host side counts as one more target."""
    return (file.targets + 1) * (file.size + _HEADERS_AS_BYTES)


def refuse_placeholders(wheel: Path, inventory: Inventory) -> None:
    """Raise BuildError if the wheel holds a placeholder, as when a project has kept one from a part's build.

    Only libraries and programs are searched, since a placeholder object does not link.
    """
    binaries = {binary.path for binary in inventory.binaries}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            may_be_one = member.filename in binaries and member.file_size <= _LARGEST_PLACEHOLDER
            if may_be_one and PLACEHOLDER_MARK.search(archive.read(member)):
                raise BuildError(
                    f"{member.filename} is a placeholder from `build --part`, which the project's build kept "
                    "outside its own folder. Delete that copy, and build again"
                )
