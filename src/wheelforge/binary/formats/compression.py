"""Decompressing fatbin entries, which use lz4 or zstd."""

import contextlib
import mmap
import sys
import threading
from typing import TYPE_CHECKING, Literal

from wheelforge.binary.byte_range import DamageError

# Each library is imported at its first use: few files need both.
if TYPE_CHECKING:
    import zstandard

Compression = Literal["lz4", "zstd"]

_KEPT_BUFFER = 2**23
_LZ4_BEST_RATIO = 255


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.zstd: zstandard.ZstdDecompressor | None = None
        self.buffer = bytearray()


_per_thread = _PerThread()


def decompress(compression: Compression, packed: bytes, size: int) -> bytes | memoryview:
    """Unpack exactly `size` bytes. They are valid only until this thread's next call."""
    data = _unzstd(packed, size) if compression == "zstd" else _unlz4(packed, size)
    if len(data) != size:
        raise DamageError("it does not unpack to the size in its header")
    return data


def _unlz4(packed: bytes, size: int) -> memoryview:
    import cramjam

    if size > _LZ4_BEST_RATIO * len(packed):
        raise DamageError("it does not unpack to the size in its header")
    # torch unpacks to 6 GB. Fresh memory for each entry, as the lz4 package takes, costs seconds.
    if len(_per_thread.buffer) < size <= _KEPT_BUFFER:
        _per_thread.buffer = bytearray(size)
    output = memoryview(_per_thread.buffer if size <= _KEPT_BUFFER else _large_buffer(size))[:size]
    try:
        return output[: cramjam.lz4.decompress_block_into(packed, output, output_len=size)]
    except cramjam.DecompressionError:
        raise DamageError("its lz4 data is damaged") from None


def _large_buffer(size: int) -> mmap.mmap | bytearray:
    if sys.platform != "linux":
        return bytearray(size)
    # Fresh memory costs a page fault for each 4 KiB, which takes as long as unpacking into it.
    buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # A kernel may lack huge pages.
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def _unzstd(packed: bytes, size: int) -> bytes:
    import zstandard

    if _per_thread.zstd is None:
        _per_thread.zstd = zstandard.ZstdDecompressor()
    try:
        # The library allocates what the frame claims, whatever maximum it is given.
        if zstandard.frame_content_size(packed) not in (size, -1):
            raise DamageError("it does not unpack to the size in its header")
        return _per_thread.zstd.decompress(packed, max_output_size=size)
    except zstandard.ZstdError:
        raise DamageError("its zstd data is damaged") from None
