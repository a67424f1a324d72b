"""Dealing a cell's CUDA files into shares. Each part does this alone, and all come to the same answer."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from wheelforge.compiler.journal import CudaFile
from wheelforge.support.digest import digest
from wheelforge.support.errors import InputError

# Every CUDA file costs at least its headers. They count as this many bytes of its own.
_HEADERS_AS_BYTES = 30_000


@dataclass(frozen=True)
class Part:
    number: int
    """From 1."""
    count: int

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


def parse_part(text: str) -> Part:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--part {text!r} is not K/N with K from 1 to N: write one such as 2/4")
    return Part(int(found[1]), int(found[2]))


def share_of(part: Part, files: Iterable[CudaFile], seed: str) -> set[str]:
    """The names of the part's files. The seed decides which part gets the first, and so any odd one.

    Only what every machine knows may count. A stored profile would make the parts disagree.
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
    """The host side counts as one more target."""
    return (file.targets + 1) * (file.size + _HEADERS_AS_BYTES)
