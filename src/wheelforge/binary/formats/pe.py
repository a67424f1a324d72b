"""Reading the headers of a Windows library, program or object."""

import re
import struct
from typing import NamedTuple

from wheelforge.binary.byte_range import ByteRange, DamageError, text_at
from wheelforge.binary.formats.layout import DRIVER_EXPORTS, MAX_NEEDED, MAX_TABLE, FatbinSection, Layout
from wheelforge.binary.inventory import Linking

_COFF = struct.Struct("<HH12xHH")
_SECTION = struct.Struct("<8sIIII16x")
_DIRECTORIES = struct.Struct("<IIII")
_IMPORT = struct.Struct("<I8xII")
_THUNK = struct.Struct("<Q")
_BY_ORDINAL = 1 << 63
_IS_DLL = 0x2000
_JUDGED_DLL = re.compile(r"(?:nvcuda|python3[0-9]{0,2}t?)\.dll", re.IGNORECASE)
_INIT_FUNCTION = re.compile(rb"(?<=\0)Py(?:Init|ModExport)U?_\w{1,512}(?=\0)")
_MACHINES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64"}
_FATBIN_SECTIONS = (b".nv_fatb", b"__nv_rel")


class _PeSection(NamedTuple):
    name: bytes
    virtual_size: int
    address: int
    size: int
    offset: int


def read_layout(source: ByteRange) -> Layout:
    """Read where a file's fatbin sections are, and what it needs in order to load."""
    is_image = source.peek(0, 2) == b"MZ"
    coff = int.from_bytes(source.read(60, 4), "little") + 4 if is_image else 0
    machine, count, optional_size, characteristics = source.unpack(_COFF, coff)
    optional = coff + _COFF.size
    table = source.read(optional + optional_size, count * _SECTION.size)
    sections = []
    for section in map(_PeSection._make, _SECTION.iter_unpack(table)):
        if section.offset:
            source.require(section.offset, section.size)
            sections.append(section)
    if not is_image:
        return Layout(machine=_MACHINES.get(machine))  # An object's long section names are not read.

    is_64_bit = source.read(optional, 2) == b"\x0b\x02"
    directories = optional + (112 if is_64_bit else 96)
    exports_at, exports_size, imports_at, _ = source.unpack(_DIRECTORIES, directories)
    exports = b""
    if exports_at:
        exports = source.peek(_offset_of(exports_at, sections), min(exports_size, MAX_TABLE))
    libraries = _imported_libraries(source, sections, imports_at) if imports_at else {}
    imports: set[str] = set()
    for library, thunks_at in libraries.items():
        if is_64_bit and thunks_at and _JUDGED_DLL.fullmatch(library):
            imports.update(_imported_names(source, sections, thunks_at))
    linking = Linking(
        is_library=bool(characteristics & _IS_DLL),
        imports=frozenset(imports),
        exports=frozenset(name.decode() for name in _INIT_FUNCTION.findall(exports)),
    )
    return Layout(
        _fatbin_sections(sections),
        _MACHINES.get(machine),
        needed=tuple(libraries),
        is_driver=all(b"\0" + name + b"\0" in exports for name in DRIVER_EXPORTS),
        linking=linking,
    )


def _fatbin_sections(sections: list[_PeSection]) -> tuple[FatbinSection, ...]:
    found = []
    for section in sections:
        if section.name in _FATBIN_SECTIONS:
            size = min(section.size, section.virtual_size)
            found.append(FatbinSection(section.name.decode(), section.offset, size))
    return tuple(found)


def _imported_libraries(source: ByteRange, sections: list[_PeSection], address: int) -> dict[str, int]:
    """Return each imported DLL with the address of the list of what is taken from it."""
    table = _offset_of(address, sections)
    libraries = {}
    for index in range(MAX_NEEDED):
        lookups_at, name_at, addresses_at = source.unpack(_IMPORT, table + index * _IMPORT.size)
        if not name_at:
            break
        libraries[_text(source, sections, name_at)] = lookups_at or addresses_at
    return libraries


def _imported_names(source: ByteRange, sections: list[_PeSection], address: int) -> list[str]:
    table = _offset_of(address, sections)
    names = []
    for index in range(MAX_NEEDED):
        (thunk,) = source.unpack(_THUNK, table + index * _THUNK.size)
        if not thunk:
            break
        if not thunk & _BY_ORDINAL:
            names.append(_text(source, sections, thunk + 2))  # A hint of two bytes comes first.
    return names


def _text(source: ByteRange, sections: list[_PeSection], address: int) -> str:
    return text_at(source.peek(_offset_of(address, sections), 512), 0)


def _offset_of(address: int, sections: list[_PeSection]) -> int:
    """Turn a virtual address into an offset in the file."""
    for section in sections[:96]:  # Windows loads no more.
        if 0 <= address - section.address < section.size:
            return section.offset + address - section.address
    raise DamageError("its imports or exports point outside the file")
