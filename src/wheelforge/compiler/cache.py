"""The compiler cache on this machine: its folder, and `cache export` and `cache import`.

The launcher sets an entry's time whenever it writes or reads it. So the last build's entries are those that
are newer than its start, even if it was killed.

In the cache, entries are zip files, compressed one by one. In an export, their members form one stream, since
most of the bytes are the same headers over again. docs/formats.md has the format.
"""

import hashlib
import io
import os
import re
import shutil
import time
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated

import pydantic
import zstandard

from wheelforge.compiler.launcher.cache import entry_path
from wheelforge.support import files
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder
from wheelforge.support.versioned import NewerFormatError

_VERSION = 1
_FIRST_LINE = re.compile(rb"wheelforge compiler cache ([1-9][0-9]{0,8})\n")
_LAST_LINE = b"end\n"
_LONGEST_LINE = 2**16
_CHUNK = 2**20
_WINDOW_LOG = 27  # 128 MiB: enough to reach from one source's text back to another's.
_CHECKSUM_SIZE = hashlib.sha256().digest_size

_MemberName = Annotated[str, pydantic.Field(pattern=r"^[\w-][\w.-]{0,199}$")]


class _Header(pydantic.BaseModel, frozen=True, strict=True):
    """The line before an entry's members."""

    key: Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{64}$")]
    sizes: dict[_MemberName, pydantic.NonNegativeInt]


@dataclass(frozen=True)
class Exported:
    entries: int
    damaged: int
    """How many entries were left out."""


@dataclass(frozen=True)
class Imported:
    entries: int
    added: int
    """How many of them the cache lacked."""


def shared_folders(jobs: int) -> tuple[Path, Path]:
    """Make and return the folders that all launchers share: the compiler cache, and the job slots.

    They are made here so that they belong to the user, and not to a container's root.
    """
    slots = cache_folder() / "slots"
    slots.mkdir(parents=True, exist_ok=True)
    for number in range(jobs):
        (slots / str(number)).touch()
    return store_folder(), slots


def store_folder() -> Path:
    """Make and return the compiler cache's folder, with a subfolder for each first byte of a key."""
    store = cache_folder() / "compiler"
    for number in range(256):
        (store / f"{number:02x}").mkdir(parents=True, exist_ok=True)
    return store


def mark_build_start() -> None:
    """Record that a build starts now. A file's time is used, since a network drive has its own clock."""
    _stamp().parent.mkdir(parents=True, exist_ok=True)
    _stamp().touch()


def _stamp() -> Path:
    return cache_folder() / "last-build"


def export_entries(path: Path, *, everything: bool = False) -> Exported:
    """Write the entries that the last build made or used, or all. The cache must not be pruned meanwhile."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file: name the file to write")
    _refuse_to_replace(path)
    entries = sorted((cache_folder() / "compiler").glob("*/" + "[0-9a-f]" * 64))
    if not everything:
        if not _stamp().exists():
            raise InputError(f"no build has used {cache_folder()}. Build first, or pass --all")
        start = _stamp().stat().st_mtime_ns
        entries = [entry for entry in entries if entry.stat().st_mtime_ns >= start]
    whole = list(filter(_is_whole, entries))
    # In the order of use, like entries lie close together and compress better.
    whole.sort(key=os.path.getmtime)
    with files.replacing(path) as draft:
        _write(draft, whole)
    return Exported(len(whole), damaged=len(entries) - len(whole))


def import_entries(path: Path, scratch: Path) -> Imported:
    """Add the file's entries that the cache lacks.

    They are first unpacked into the empty folder `scratch`, so that a damaged file adds nothing.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_file() or not os.access(path, os.R_OK):
        raise InputError(f"{path} is not a regular file that can be read")
    unpack(path, scratch)
    store = store_folder()
    # They must not count as the last build's, yet pruning takes the oldest first. Some file systems round.
    unused = (_stamp().stat().st_mtime if _stamp().exists() else time.time()) - 2
    entries = list(scratch.iterdir())
    added = 0
    for entry in entries:
        destination = entry_path(store, entry.name)
        if not _is_whole(destination):
            with files.replacing(destination) as draft:
                shutil.move(entry, draft)
                os.utime(draft, (unused, unused))
            added += 1
    return Imported(len(entries), added)


def _is_whole(entry: Path) -> bool:
    try:
        with zipfile.ZipFile(entry) as archive:
            return archive.comment == entry.name.encode() and archive.testzip() is None
    except Exception:  # zipfile and its decompressors have no one error for a damaged file.
        return False


def _write(path: Path, entries: Iterable[Path]) -> None:
    parameters = zstandard.ZstdCompressionParameters.from_level(3, window_log=_WINDOW_LOG, enable_ldm=True)
    compressor = zstandard.ZstdCompressor(compression_params=parameters)
    with path.open("w+b") as file:
        file.write(b"wheelforge compiler cache %d\n" % _VERSION)
        with compressor.stream_writer(file, closefd=False) as stream:
            for entry in entries:
                _write_entry(entry, stream)
            stream.write(_LAST_LINE)
        file.write(_checksum(file, file.tell()))


def _write_entry(entry: Path, stream: IO[bytes]) -> None:
    with zipfile.ZipFile(entry) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        stream.write(_Header(key=entry.name, sizes=sizes).model_dump_json().encode() + b"\n")
        for name in sizes:
            with archive.open(name) as member:
                shutil.copyfileobj(member, stream, _CHUNK)


def _refuse_to_replace(path: Path) -> None:
    """Raise unless the path is free, an empty file, or an earlier export of this format."""
    if not path.exists() or path.stat().st_size == 0:
        return
    with path.open("rb") as file:
        try:
            _check_first_line(file, path)
        except NewerFormatError:
            raise
        except InputError as error:
            raise InputError(f"{error}, and it would be lost: name another file, or delete it") from None


def unpack(path: Path, folder: Path) -> None:
    """Write each entry into the folder, under its key. After an error, what is there must not be used."""
    with path.open("rb") as file:
        _check_first_line(file, path)
        start = file.tell()
        _check_checksum(file, path)
        file.seek(start)
        decompressor = zstandard.ZstdDecompressor(max_window_size=2**_WINDOW_LOG)
        stream = io.BufferedReader(decompressor.stream_reader(file))
        try:
            while (line := stream.readline(_LONGEST_LINE)) != _LAST_LINE:
                _unpack_entry(_Header.model_validate_json(line), stream, folder)
        except pydantic.ValidationError:
            raise InputError(f"{path} is damaged: it holds something that is no entry of the cache") from None
        except (zstandard.ZstdError, EOFError) as error:
            raise InputError(f"{path} is damaged: {error}") from None


def _unpack_entry(header: _Header, stream: IO[bytes], folder: Path) -> None:
    with zipfile.ZipFile(folder / header.key, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.comment = header.key.encode()
        for name, size in header.sizes.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.writelines(_chunks(stream, size))


def _check_first_line(file: IO[bytes], path: Path) -> None:
    found = _FIRST_LINE.fullmatch(file.readline(_LONGEST_LINE))
    if not found:
        raise InputError(f"{path} is not a file that `wheelforge cache export` wrote")
    if int(found[1]) > _VERSION:
        raise NewerFormatError(path, int(found[1]))


def _check_checksum(file: IO[bytes], path: Path) -> None:
    size = file.seek(0, os.SEEK_END) - _CHECKSUM_SIZE
    if _checksum(file, size) != file.read():
        raise InputError(f"{path} is truncated or altered: its checksum does not match. Copy it again")


def _checksum(file: IO[bytes], size: int) -> bytes:
    """Hash the first `size` bytes. The file is left just after them."""
    file.seek(0)
    checksum = hashlib.sha256()
    for chunk in _chunks(file, size):
        checksum.update(chunk)
    return checksum.digest()


def _chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0:
        chunk = stream.read(min(size, _CHUNK))
        if not chunk:
            raise EOFError("it ends inside an entry")
        size -= len(chunk)
        yield chunk
