"""What a worker process does with installed files: read small ones whole, and large ones in parts."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from wheelforge.binary.byte_range import ByteRange
from wheelforge.binary.inventory import Binary
from wheelforge.binary.limits import Budget
from wheelforge.binary.readers import divided, native, walk
from wheelforge.support.errors import InputError


class FileVersion(NamedTuple):
    """Tells whether two processes have opened the same bytes."""

    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, file: IO[bytes]) -> "FileVersion":
        status = os.fstat(file.fileno())
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True)
class Outline:
    """A file's binaries with placeholders for their images, and the batches that will give those."""

    binaries: list[Binary]
    batches: list[divided.Batch]
    cost: int
    version: FileVersion


def read_files(files: Iterable[tuple[str, str]]) -> list[list[Binary]]:
    return [read_file(name, path) for name, path in files]


def read_file(name: str, path: str) -> list[Binary]:
    try:
        return native.read_installed(name, Path(path))
    except (InputError, OSError) as error:
        return [unreadable(name, path, error)]


def outline(name: str, path: str) -> Outline:
    with walk.open_file(Path(path)) as file:
        version = FileVersion.of(file)
        source = ByteRange.of_file(file)
        budget = Budget(source.size)
        outliner = divided.Outliner(source)
        binaries = walk.binaries_in(name, source, outliner.read_binary, budget)
    return Outline(binaries, outliner.batches, budget.spent, version)


def decode(path: str, version: FileVersion, batch: divided.Batch) -> divided.Decoded:
    with walk.open_file(Path(path)) as file:
        try:
            return divided.decode_batch(batch, file)
        finally:
            if FileVersion.of(file) != version:
                raise InputError("it changed while it was read")


def unreadable(name: str, path: str, error: Exception) -> Binary:
    reason = str(error).removeprefix(f"{path}: ")
    return Binary(name, "other", problems=(f"it cannot be read: {reason}",))
