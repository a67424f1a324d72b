"""Unpacking a wheel safely, and packing one reproducibly."""

import base64
import calendar
import csv
import hashlib
import io
import stat
import time
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from wheelforge.support import files, process
from wheelforge.support.errors import InputError
from wheelforge.support.text import format_size
from wheelforge.wheel.contents import open_wheel
from wheelforge.wheel.name import WheelName, escape
from wheelforge.wheel.tree import (
    find_dist_info,
    list_files,
    make_empty_folder,
    name_and_version,
    read_headers,
)

MAX_MEMBERS = 500_000
MAX_MEMBER_SIZE = 8 * 2**30
MAX_TOTAL_SIZE = 32 * 2**30

_CHUNK = 2**20
_FIRST_ZIP_TIME = 315_532_800  # 1980
_LAST_ZIP_TIME = 4_354_819_198  # 2107
_UNIX = 3


def unpack(wheel: Path, folder: Path) -> None:
    """Write a wheel's files into a new or empty folder. Names and sizes are checked first."""
    with open_wheel(wheel) as archive:
        members = [info for info in archive.infolist() if not info.is_dir()]
        if problem := _size_problem(members) or _member_problem(members):
            raise InputError(f"{wheel}: {problem}")
        make_empty_folder(folder)
        for info in members:
            path = folder / info.filename
            path.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(info) as source, path.open("xb") as target:
                target.writelines(_chunks(source))
            permissions = _mode(info) & 0o777 or 0o644
            # The owner can always read and write: later steps edit the tree.
            path.chmod(permissions | 0o600)


def _mode(info: zipfile.ZipInfo) -> int:
    """Return the member's `st_mode`, or 0 if the archive was not made on Unix."""
    return info.external_attr >> 16


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Read a file in chunks, and stop on request between them: a library of gigabytes takes minutes."""
    while chunk := file.read(_CHUNK):
        process.raise_if_stopping()
        yield chunk


def _size_problem(members: list[zipfile.ZipInfo]) -> str | None:
    if len(members) > MAX_MEMBERS:
        return f"it has {len(members):,} files, over the limit of {MAX_MEMBERS:,}"
    for info in members:
        if info.file_size > MAX_MEMBER_SIZE:
            return f"{info.filename!r} unpacks to more than the limit of {format_size(MAX_MEMBER_SIZE)}"
    if sum(info.file_size for info in members) > MAX_TOTAL_SIZE:
        return f"it unpacks to more than the limit of {format_size(MAX_TOTAL_SIZE)}"
    return None


def _member_problem(members: list[zipfile.ZipInfo]) -> str | None:
    """Say why these members cannot be unpacked safely, if they cannot."""
    names: set[str] = set()
    folders: set[str] = set()
    for info in members:
        name = info.filename
        parts = name.split("/")
        if {"", ".", ".."} & set(parts) or "\\" in name or len(name) > 1024:
            return f"{name!r} is not a plain path inside the wheel"
        if stat.S_ISLNK(_mode(info)):
            return f"{name!r} is a link, which no installer would make"
        # zipfile inflates the other methods without a bound on memory.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return f"{name!r} is neither stored nor deflated"
        if name in names:
            return f"{name!r} is stored twice"
        names.add(name)
        for depth in range(1, len(parts)):
            folders.add("/".join(parts[:depth]))
    if both := names & folders:
        return f"{min(both)!r} is both a file and a folder"
    return None


def pack(folder: Path, out_dir: Path, *, epoch: int) -> Path:
    """Write the wheel, with a new RECORD. Its bytes depend on the files' content and `epoch` alone."""
    wheel = out_dir / str(_wheel_name(folder))
    dist_info = find_dist_info(folder).name
    record = f"{dist_info}/RECORD"
    stale = {record, f"{record}.jws", f"{record}.p7s"}
    names = [name for name in list_files(folder) if name not in stale]
    names.sort(key=lambda name: name.startswith(f"{dist_info}/"))  # The format wants the metadata last.
    with files.replacing(wheel) as draft, zipfile.ZipFile(draft, "w") as archive:
        text = io.StringIO()
        rows = csv.writer(text, lineterminator="\n")
        for name in names:
            rows.writerow(_add_file(archive, folder, name, epoch))
        rows.writerow((record, "", ""))
        archive.writestr(_zip_info(record, epoch, executable=False), text.getvalue())
    return wheel


def epoch_of(wheel: Path) -> int:
    """Return the time that `pack` gave a wheel's files."""
    with open_wheel(wheel) as archive:
        return max(calendar.timegm(info.date_time) for info in archive.infolist())


def _wheel_name(folder: Path) -> WheelName:
    """Derive the file name from an unpacked wheel's METADATA and WHEEL."""
    name, version = name_and_version(read_headers(folder, "METADATA"))
    headers = read_headers(folder, "WHEEL")
    tags = [tag.split("-") for tag in headers.all("Tag")]
    if not tags or any(len(tag) != 3 for tag in tags):
        raise InputError(f"WHEEL of {name}: it needs lines such as `Tag: cp312-cp312-linux_x86_64`")
    pythons, abis, platforms = zip(*tags, strict=True)
    wheel_name = WheelName(
        distribution=escape(name),
        version=version,
        pythons=_tag_set(pythons),
        abis=_tag_set(abis),
        platforms=_tag_set(platforms),
        build=headers.get("Build") or None,
    )
    return WheelName.parse(str(wheel_name))  # Refuses a tag that is invalid in a file name.


def _tag_set(values: Iterable[str]) -> tuple[str, ...]:
    """Sort tags and drop repeats. A value may itself be a compressed set, such as `py2.py3`."""
    distinct = set()
    for value in values:
        distinct.update(value.split("."))
    return tuple(sorted(distinct))


def _zip_info(name: str, epoch: int, *, executable: bool) -> zipfile.ZipInfo:
    timestamp = min(max(epoch, _FIRST_ZIP_TIME), _LAST_ZIP_TIME)
    info = zipfile.ZipInfo(name, time.gmtime(timestamp)[:6])
    info.compress_type = zipfile.ZIP_DEFLATED
    info.create_system = _UNIX
    permissions = 0o755 if executable else 0o644
    info.external_attr = (stat.S_IFREG | permissions) << 16
    return info


def _add_file(archive: zipfile.ZipFile, folder: Path, name: str, epoch: int) -> tuple[str, str, str]:
    """Write one file into the archive, and return its row in RECORD."""
    status = (folder / name).stat()
    info = _zip_info(name, epoch, executable=bool(status.st_mode & stat.S_IXUSR))
    info.file_size = status.st_size  # From this zipfile knows whether the entry needs zip64.
    digest = hashlib.sha256()
    with (folder / name).open("rb") as source, archive.open(info, "w") as target:
        for chunk in _chunks(source):
            digest.update(chunk)
            target.write(chunk)
    encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return name, f"sha256={encoded}", str(info.file_size)
