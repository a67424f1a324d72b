"""Listing the members of a static archive, in the GNU, BSD and Windows dialects."""

import struct
from collections.abc import Iterator

from wheelforge.binary.byte_range import ByteRange, DamageError
from wheelforge.binary.formats.identify import THIN_ARCHIVE
from wheelforge.binary.formats.layout import MAX_TABLE

_HEADER = struct.Struct("16s32x10s2s")
_INDEXES = (b"/", b"/SYM64/", b"/<ECSYMBOLS>/")
_MAX_NAME = 1024


def members(source: ByteRange) -> Iterator[tuple[str, ByteRange]]:
    """Yield the name and content of each member. Raises DamageError."""
    if source.peek(0, len(THIN_ARCHIVE)) == THIN_ARCHIVE:
        raise DamageError("it is a thin archive, which only names its objects")
    position = len(THIN_ARCHIVE)  # Both kinds of archive have a magic string of this length.
    long_names = b""
    last_indexed = 0
    while position < source.size:
        name, size, end = source.unpack(_HEADER, position)
        if end != b"`\n" or not size.strip().isdigit():
            raise DamageError(f"the archive member at byte {position:,} has a damaged header")
        name = name.rstrip()
        member = source.slice(position + _HEADER.size, int(size))
        if name == b"/" and position == len(THIN_ARCHIVE):
            last_indexed = _last_indexed(member)
        elif name == b"//":
            long_names = member.peek(0, MAX_TABLE)
        elif name not in _INDEXES:
            yield _named(name, member, long_names)
        position += _HEADER.size + member.size + member.size % 2
    # An archive that was cut between two members is well formed; only its index tells.
    source.require(last_indexed, _HEADER.size if last_indexed else 0)


def _last_indexed(index: ByteRange) -> int:
    """Return the offset of the last member that the archive's symbol table names."""
    count = int.from_bytes(index.peek(0, 4))
    return int.from_bytes(index.read(4 * count, 4)) if count else 0


def _named(name: bytes, member: ByteRange, long_names: bytes) -> tuple[str, ByteRange]:
    """Resolve a member's long name, and return it with the member's content."""
    if name.startswith(b"#1/") and name[3:].isdigit():  # BSD: a long name precedes the content.
        size = int(name[3:])
        name = member.peek(0, min(size, _MAX_NAME))
        member = member.slice(size, member.size - size)
    elif name.startswith(b"/") and name[1:].isdigit():  # GNU and Windows: it is in a table.
        offset = int(name[1:])
        name = long_names[offset : offset + _MAX_NAME]
    name = name.partition(b"\n")[0].partition(b"\0")[0].rstrip(b"/")
    return name.decode(errors="backslashreplace"), member
