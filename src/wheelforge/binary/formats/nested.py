"""Unpacking tar files and compressed files inside a wheel, where device code could otherwise go unread."""

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

from wheelforge.binary.byte_range import BLOCK, ByteRange, DamageError
from wheelforge.binary.formats.identify import Container
from wheelforge.binary.formats.zipped import UnpackError
from wheelforge.binary.limits import ITEM_COST, MAX_MEMBER, Budget, refuse_above

_OPENERS: dict[Container, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
}
# zstandard cannot bound its output, but this much input yields 16 MiB at most.
_ZSTD_STEP = 512


def tar_members(file: IO[bytes], budget: Budget) -> Iterator[tuple[str, ByteRange]]:
    """Yield the name and content of each regular file in a tar file. Raises UnpackError."""
    whole = ByteRange.of_file(file)
    file.seek(0)
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                budget.spend(ITEM_COST)
                if member.issparse():
                    raise UnpackError(f"{member.name} is stored as a sparse file")
                if member.isfile():
                    yield member.name, whole.slice(member.offset_data, member.size)
            # tarfile takes a damaged or missing header for the end.
            if any(whole.read(archive.offset, tarfile.BLOCKSIZE)):
                raise UnpackError("a header of the tar file is damaged")
    except (tarfile.TarError, DamageError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise UnpackError(str(error)) from None


def decompressed(name: str, container: Container, file: IO[bytes], budget: Budget) -> Iterator[bytes]:
    """Yield the content of a gzip, bzip2, xz or zstd file in pieces. Raises UnpackError."""
    size = 0
    try:
        for piece in _pieces(container, file):
            size += len(piece)
            refuse_above(MAX_MEMBER, size, name)
            budget.spend(len(piece))
            yield piece
    except (OSError, EOFError, MemoryError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
        raise UnpackError(str(error)) from None


def _pieces(container: Container, file: IO[bytes]) -> Iterator[bytes]:
    if container == "zstd":
        return _zstd(file)
    stream = _OPENERS[container](file)
    return iter(lambda: stream.read(BLOCK), b"")


def _zstd(file: IO[bytes]) -> Iterator[bytes]:
    """Decompress frame by frame, since the library's stream reader takes a truncated file for a whole one."""
    decompressor = zstandard.ZstdDecompressor()
    data = file.read(_ZSTD_STEP)
    while data:
        frame = decompressor.decompressobj()
        while data and not frame.eof:
            yield frame.decompress(data)
            data = frame.unused_data or file.read(_ZSTD_STEP)
        if not frame.eof:
            raise UnpackError("its zstd data is cut short")
