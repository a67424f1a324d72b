"""The headers of a Windows library, program or object."""

import struct
from typing import NamedTuple

from wheelforge.binary.layout import DRIVER_EXPORTS, MAX_NEEDED, MAX_TABLE, FatbinSection, Layout
from wheelforge.binary.source import DamageError, Source, text_at

_COFF = struct.Struct("<HH12xH2x")
_SECTION = struct.Struct("<8sIIII16x")
_DIRECTORIES = struct.Struct("<IIII")
_IMPORT = struct.Struct("<12xI4x")
_MACHINES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64"}
_FATBIN_SECTIONS = (b".nv_fatb", b"__nv_rel")


class _Section(NamedTuple):
    name: bytes
    virtual_size: int
    address: int
    size: int
    offset: int


def read_layout(source: Source) -> Layout:
    is_image = source.peek(0, 2) == b"MZ"
    coff = int.from_bytes(source.read(60, 4), "little") + 4 if is_image else 0
    machine, count, optional_size = source.unpack(_COFF, coff)
    optional = coff + _COFF.size
    table = source.read(optional + optional_size, count * _SECTION.size)
    sections = [section for section in map(_Section._make, _SECTION.iter_unpack(table)) if section.offset]
    for section in sections:
        source.require(section.offset, section.size)
    if not is_image:
        return Layout(machine=_MACHINES.get(machine))  # An object's long section names are not read.
    fatbins = tuple(
        FatbinSection(section.name.decode(), section.offset, min(section.size, section.virtual_size))
        for section in sections
        if section.name in _FATBIN_SECTIONS
    )
    directories = optional + (112 if source.read(optional, 2) == b"\x0b\x02" else 96)
    exports_at, exports_size, imports_at, _ = source.unpack(_DIRECTORIES, directories)
    exports = (
        source.peek(_offset_of(exports_at, sections), min(exports_size, MAX_TABLE)) if exports_at else b""
    )
    return Layout(
        fatbins,
        _MACHINES.get(machine),
        needed=_imports(source, sections, imports_at) if imports_at else (),
        is_driver=all(b"\0" + name + b"\0" in exports for name in DRIVER_EXPORTS),
    )


def _imports(source: Source, sections: list[_Section], address: int) -> tuple[str, ...]:
    table = _offset_of(address, sections)
    names = []
    for index in range(MAX_NEEDED):
        (name,) = source.unpack(_IMPORT, table + index * _IMPORT.size)
        if not name:
            break
        names.append(text_at(source.peek(_offset_of(name, sections), 512), 0))
    return tuple(names)


def _offset_of(address: int, sections: list[_Section]) -> int:
    for section in sections[:96]:  # Windows loads no more.
        if 0 <= address - section.address < section.size:
            return section.offset + address - section.address
    raise DamageError("its imports or exports point outside the file")
