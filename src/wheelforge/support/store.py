"""Folders in the cache that are made once and then shared, also between runs at the same time."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from wheelforge.support.digest import digest
from wheelforge.support.folders import cache_folder, is_plain, plain_link
from wheelforge.support.locks import file_lock

_LISTING = ".wheelforge-complete"
"""Written last, with the size of each file. Its mtime is the time of the folder's last use."""


def ensure_folder(
    folder: Path, fill: Callable[[Path], object], *, again: Callable[[], None] | None = None
) -> Path:
    """Have `fill` make the folder, unless it is complete. `again` is called if it was damaged."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Installed programs record their real path, and part of the cache may be a symlink to another disk.
    return _ensure(folder.parent.resolve() / folder.name, fill, again)


def ensure_programs(
    key: str, fill: Callable[[Path], object], *, again: Callable[[], None] | None = None
) -> Path:
    """Like `ensure_folder`, for a folder of the toolchain. The path that it returns needs no quotes."""
    parent = (cache_folder() / "environments").resolve()
    parent.mkdir(parents=True, exist_ok=True)
    if not is_plain(parent):
        parent = plain_link(parent)
        key = digest(key, str(parent))  # What is installed under one path does not work under another.
    return _ensure(parent / key[:16], fill, again)


def _ensure(folder: Path, fill: Callable[[Path], object], again: Callable[[], None] | None) -> Path:
    with file_lock(folder):
        listing = folder / _LISTING
        if _is_complete(folder):
            listing.touch()
            return folder
        if again and listing.exists():
            again()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        fill(folder)
        listing.write_text(json.dumps(_sizes(folder)))
    return folder


def last_used(folder: Path) -> float:
    """Return the time at which a folder of the cache was last made or asked for."""
    listing = folder / _LISTING
    return (listing if listing.exists() else folder).stat().st_mtime


def _sizes(folder: Path) -> dict[str, int]:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            if path.suffix != ".pyc":  # Python rewrites these as it sees fit.
                sizes[str(path.relative_to(folder))] = path.lstat().st_size
    return sizes


def _is_complete(folder: Path) -> bool:
    try:
        sizes = json.loads((folder / _LISTING).read_bytes())
        return all(os.lstat(f"{folder}/{name}").st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False
