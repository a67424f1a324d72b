"""Scanning the bytes between a binary's fatbins for bare cubins and for the names of libraries."""

import re
from dataclasses import dataclass, field

from wheelforge.binary.byte_range import ByteRange, DamageError
from wheelforge.binary.formats import cubin
from wheelforge.binary.formats.layout import MAX_NEEDED
from wheelforge.binary.inventory import Image
from wheelforge.binary.limits import ITEM_COST, MAX_IMAGE, STEP_COST, Budget, refuse_above

_ELF_64 = b"\x7fELF\2\1\1"
_LIBRARY_NAME = re.compile(rb"(lib[\w+-]+\.so(?:\.[0-9]+)*)\0")
# How far a library's name may reach before and after its `.so`.
_LONGEST_STEM = 48
_LONGEST_ENDING = 24


@dataclass(frozen=True)
class BareCubin:
    """A cubin that lies in a binary's data, outside any fatbin."""

    start: int
    image: Image


@dataclass
class GapScanner:
    """Scans each gap once, in file order, while a stream still holds it in memory."""

    source: ByteRange
    budget: Budget
    text_ranges: list[range]
    """Where string constants can be."""
    cubins: list[BareCubin] = field(default_factory=list)
    library_names: set[str] = field(default_factory=set)

    def scan(self, start: int, end: int) -> None:
        """Collect the bare cubins and library names that start between two positions."""
        for text in self.text_ranges:
            self._find_names(max(start, text.start), min(end, text.stop))
        self._find_cubins(start, end)

    def _find_names(self, position: int, end: int) -> None:
        while (dot := self.source.find(b".so", position, end)) is not None:
            self.budget.spend(STEP_COST)
            position = dot + 1
            first = max(dot - _LONGEST_STEM, 0)
            around = self.source.peek(first, dot - first + _LONGEST_ENDING)
            for found in _LIBRARY_NAME.finditer(around):
                if len(self.library_names) < MAX_NEEDED:
                    self.library_names.add(found[1].decode())

    def _find_cubins(self, position: int, end: int) -> None:
        if self.cubins:
            last = self.cubins[-1]
            position = max(position, last.start + last.image.size)
        while (start := self.source.find(_ELF_64, position, end)) is not None:
            self.budget.spend(STEP_COST)
            size = cubin.stated_size(self.source, start, self.budget)
            if size is None:
                position = start + 1
                continue
            self.cubins.append(BareCubin(start, self._read_cubin(start, size)))
            position = start + self.cubins[-1].image.size

    def _read_cubin(self, start: int, size: int) -> Image:
        try:
            self.source.require(start, size)
            refuse_above(MAX_IMAGE, size, "a cubin")
            self.budget.spend(ITEM_COST + size)
            return cubin.read(self.source.read(start, size), self.budget)
        except DamageError as error:
            # Its stated size cannot be trusted, so the search goes on right after the magic number.
            return Image("sass", None, len(_ELF_64), undecoded=f"a cubin outside any fatbin: {error}")
