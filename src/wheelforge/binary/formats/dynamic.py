"""The dynamic symbols of an ELF file, and their versions."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from wheelforge.binary.byte_range import DamageError, text_at
from wheelforge.binary.formats.layout import MAX_NEEDED, name_at
from wheelforge.binary.limits import LimitError

SYMBOL = struct.Struct("<IBBHQQ")
_NEEDED_FILE = struct.Struct("<2xHIII")
_NEEDED_VERSION = struct.Struct("<4xHHII")
_DEFINED_VERSION = struct.Struct("<2xH8xII")
_NAME = struct.Struct("<I")
_STB_LOCAL = 0
_STB_WEAK = 2
_VER_FLG_BASE = 1
"""Marks the entry that only names the file."""
_VER_FLG_WEAK = 2
_INDEX_MASK = 0x7FFF

_JUDGED_PREFIXES = (b"cu", b"Py", b"_Py", b"dlopen", b"dlmopen", b"__cudaRegisterLinkedBinary", b"nvrtc")
"""How the symbols start that the check judges. A large library has a hundred thousand others."""
_MAX_JUDGED = 2**17


class NeededVersion(NamedTuple):
    """A symbol version that a file needs from a library, such as `GLIBC_2.34` from `libc.so.6`."""

    library: str
    version: str
    number: int
    """What the table of the symbols' versions calls it."""
    is_weak: bool


class Import(NamedTuple):
    """A symbol without which a library does not load, or stops at the first call."""

    name: str
    library: str | None = None
    """The library that is to define its version, if it has one."""
    version: str | None = None


@dataclass(frozen=True)
class DynamicTables:
    """All that the dynamic linker reads of a file.

    The tables are kept as stored, which takes a tenth of the memory of their names as strings.
    """

    strings: bytes
    symbols: bytes
    version_indices: bytes
    needed_versions: bytes
    defined_versions: bytes
    is_library: bool
    needed: tuple[str, ...]
    """Its DT_NEEDED entries."""
    search_path: tuple[str, ...]
    """The entries of RUNPATH, or else of RPATH."""

    def imports(self) -> list[Import]:
        """List the undefined symbols. Weak ones are left out, since the file works without them."""
        versions = {}
        for needed in read_needed_versions(self.needed_versions, self.strings):
            versions[needed.number] = (needed.library, needed.version)
        found = []
        for number, (name, info, _, section, _, _) in enumerate(_rows(self.symbols)):
            if not section and info >> 4 not in (_STB_LOCAL, _STB_WEAK):
                index = int.from_bytes(self.version_indices[2 * number : 2 * number + 2], "little")
                library, version = versions.get(index & _INDEX_MASK, (None, None))
                found.append(Import(text_at(self.strings, name), library, version))
        return found

    def exports(self) -> frozenset[str]:
        """Return the names of the symbols that the file defines for others."""
        names = set()
        for name, info, _, section, _, _ in _rows(self.symbols):
            if section and info >> 4 != _STB_LOCAL:
                names.add(text_at(self.strings, name))
        return frozenset(names)

    def versions(self) -> frozenset[str]:
        """Return the versions that the file defines. The loader lets a library without any pass."""
        names = set()
        position = 0
        for _ in range(MAX_NEEDED if self.defined_versions else 0):
            flags, to_name, to_next = _unpack(_DEFINED_VERSION, self.defined_versions, position)
            (name,) = _unpack(_NAME, self.defined_versions, position + to_name)
            if not flags & _VER_FLG_BASE:
                names.add(text_at(self.strings, name))
            if not to_next:
                break
            position += to_next
        return frozenset(names)


def read_judged_symbols(table: bytes, strings: bytes) -> tuple[frozenset[str], frozenset[str]]:
    """Return the imports and the exports among the symbols of CUDA and Python. Weak imports are left out."""
    imports: set[str] = set()
    exports: set[str] = set()
    for name, info, _, section, _, _ in _rows(table):
        if not strings.startswith(_JUDGED_PREFIXES, name):
            continue
        binding = info >> 4
        if section and binding != _STB_LOCAL:
            exports.add(name_at(strings, name))
        elif not section and binding != _STB_WEAK:
            imports.add(name_at(strings, name))
        if len(imports) + len(exports) > _MAX_JUDGED:
            raise LimitError(f"a library has more symbols of CUDA or Python than the limit, {_MAX_JUDGED:,}")
    return frozenset(imports), frozenset(exports)


def read_needed_versions(table: bytes, strings: bytes) -> list[NeededVersion]:
    """Parse the table that DT_VERNEED points to: a list of libraries, each with a list of versions."""
    found: list[NeededVersion] = []
    position = 0
    while table:
        count, library, first, to_next_file = _unpack(_NEEDED_FILE, table, position)
        entry = position + first
        for _ in range(count):
            flags, number, version, to_next_version = _unpack(_NEEDED_VERSION, table, entry)
            if len(found) == MAX_NEEDED:
                raise DamageError("its list of symbol versions does not end")
            is_weak = bool(flags & _VER_FLG_WEAK)
            found.append(NeededVersion(name_at(strings, library), name_at(strings, version), number, is_weak))
            entry += to_next_version
        if not to_next_file:
            break
        position += to_next_file
    return found


def _rows(symbols: bytes) -> Iterator[tuple[int, ...]]:
    return SYMBOL.iter_unpack(symbols[: len(symbols) - len(symbols) % SYMBOL.size])


def _unpack(layout: struct.Struct, table: bytes, position: int) -> tuple[int, ...]:
    if position + layout.size > len(table):
        raise DamageError("its list of symbol versions is cut short")
    return layout.unpack_from(table, position)
