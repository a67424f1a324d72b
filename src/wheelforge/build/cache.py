"""The size of the cache, and keeping it within its limit."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelforge.build.cache_entries import PARTS
from wheelforge.build.runs import clear_dead_runs, no_new_runs
from wheelforge.matrix.syntax import values
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.folders import cache_folder
from wheelforge.support.store import last_used

DEFAULT_LIMIT = "50 GiB"
_SECONDS_BETWEEN_CHECKS = 3600
# Environments link to these files, so they go last and free only what no environment holds.
_REMOVED_WHOLE = ("packages", "wheels", "repodata")


@dataclass(frozen=True)
class Entry:
    part: str
    paths: Sequence[Path]
    size: int
    used: float


def size_limit(text: str | None = None) -> int:
    try:
        return values.size(text or os.environ.get("WHEELFORGE_CACHE_LIMIT") or DEFAULT_LIMIT)
    except InputError as error:
        raise InputError(f"the cache's limit: {error}") from None


def usage() -> dict[str, int]:
    sizes = dict.fromkeys(PARTS, 0)
    for entry in _entries():
        sizes[entry.part] += entry.size
    return sizes


def prune(limit: int) -> int:
    """Remove what was used longest ago until the rest fits. Returns the bytes freed."""
    with no_new_runs():
        if clear_dead_runs():
            raise UnavailableError("a build is using the cache: prune it when that has ended")
        entries = sorted(_entries(), key=lambda entry: (entry.part in _REMOVED_WHOLE, entry.used))
        before = sum(entry.size for entry in entries)
        total = before
        for entry in entries:
            if total <= limit:
                break
            for path in entry.paths:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            total -= entry.size
    return before - total


def keep_within(limit: int) -> None:
    """After a build. Walking the cache takes seconds, so with the default limit it is done once an hour."""
    stamp = cache_folder() / "pruned"
    recent = stamp.exists() and time.time() - stamp.stat().st_mtime < _SECONDS_BETWEEN_CHECKS
    if not (recent and limit == values.size(DEFAULT_LIMIT)):
        # Whoever else is at work in the cache, the wheels are done, and a later build can prune.
        with contextlib.suppress(UnavailableError, FileNotFoundError):
            prune(limit)
            stamp.touch()


def _entries() -> Iterator[Entry]:
    """A file with several links counts once, for the part that holds it longest."""
    seen: set[int] = set()
    for part, find in reversed(PARTS.items()):
        paths = find()
        groups = [paths] if paths and part in _REMOVED_WHOLE else [[path] for path in paths]
        for group in groups:
            size = 0
            for stat in map(os.lstat, _files_in(group)):
                if stat.st_ino not in seen:
                    seen.add(stat.st_ino)
                    size += stat.st_size
            yield Entry(part, group, size, max(map(last_used, group)))


def _files_in(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        for parent, _, names in os.walk(path):
            for name in names:
                yield Path(parent, name)
