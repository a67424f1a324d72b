"""The compiler cache on this machine: its folder, and which entries the last build made or used.

The launcher sets an entry's time whenever it writes or reads it. So the last build's entries are those that
are newer than its start, even if it was killed.
"""

import time
from pathlib import Path

from wheelforge.support.folders import cache_folder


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


def all_entries() -> list[Path]:
    """List the cache's entries, sorted. Each file is named by its key."""
    return sorted((cache_folder() / "compiler").glob("*/" + "[0-9a-f]" * 64))


def mark_build_start() -> None:
    """Record that a build starts now. A file's time is used, since a network drive has its own clock."""
    _stamp().parent.mkdir(parents=True, exist_ok=True)
    _stamp().touch()


def last_build_entries() -> list[Path] | None:
    """List the entries that the last build made or used. None if no build has used this cache."""
    if not _stamp().exists():
        return None
    start = _stamp().stat().st_mtime_ns
    return [entry for entry in all_entries() if entry.stat().st_mtime_ns >= start]


def time_before_last_build() -> float:
    """Return the time to give an entry that no build has used.

    It is as late as it can be, since pruning takes the oldest entries first.
    """
    start = _stamp().stat().st_mtime if _stamp().exists() else time.time()
    return start - 2  # Some file systems round.


def _stamp() -> Path:
    return cache_folder() / "last-build"
