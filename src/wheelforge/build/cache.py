"""Measuring the cache, and pruning it to its size limit.

`WHEELFORGE_CACHE` may name a folder in which the user has a `wheels` or `logs` too, and those must be neither
counted nor deleted. So an entry is known by the name that wheelforge made up for it, which holds a hash, and
by its lock file where it has one.
"""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelforge.build.runs import clear_dead_runs, no_new_runs
from wheelforge.matrix import values
from wheelforge.report.document import Document, plain
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.folders import UV_CACHE_ELSEWHERE, UV_CACHE_TAG, cache_folder
from wheelforge.support.store import last_used
from wheelforge.support.text import format_size

DEFAULT_LIMIT = "50 GiB"
_SECONDS_BETWEEN_CHECKS = 3600
# Environments link to these files, so they go last and free only what no environment holds.
_REMOVED_WHOLE = ("packages", "wheels", "repodata")
# uv's names for the folders of its cache, each with the version of its layout.
_UV_FOLDERS = r"(archive|builds|files|flat-index|git|interpreter|sdists|simple|wheels)-v[0-9]+"


@dataclass(frozen=True)
class _CacheEntry:
    """Files and folders that are pruned together."""

    section: str
    paths: Sequence[Path]
    size: int
    used: float


def size_limit(text: str | None = None) -> int:
    """Return the cache's limit in bytes: the given one, else WHEELFORGE_CACHE_LIMIT, else the default."""
    try:
        return values.size(text or os.environ.get("WHEELFORGE_CACHE_LIMIT") or DEFAULT_LIMIT)
    except InputError as error:
        raise InputError(f"the cache's limit: {error}") from None


def usage() -> dict[str, int]:
    """Return the bytes in each section of the cache."""
    sizes = dict.fromkeys(SECTIONS, 0)
    for entry in _entries():
        sizes[entry.section] += entry.size
    return sizes


def usage_document(limit: int, freed: int | None) -> Document:
    """Show the bytes in each folder of the cache. `freed` is None unless it was pruned."""
    sizes = usage()
    sizes |= {"total": sum(sizes.values()), "limit": limit}
    if freed is not None:
        sizes["freed"] = freed
    lines = [f"  {name:<14}{format_size(size):>10}" for name, size in sizes.items()]
    return Document([plain(str(cache_folder()), *lines)])


def usage_json(limit: int, freed: int | None) -> dict[str, Any]:
    return {"folder": str(cache_folder()), "limit": limit, "freed": freed or 0, "parts": usage()}


def prune(limit: int) -> int:
    """Remove the least recently used entries until the rest fits. Return the bytes freed."""
    with no_new_runs():
        if clear_dead_runs():
            raise UnavailableError("a build is using the cache: prune it when that has ended")
        entries = sorted(_entries(), key=lambda entry: (entry.section in _REMOVED_WHOLE, entry.used))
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
    """Prune after a build. Walking the cache takes seconds, so the default limit is applied once an hour."""
    stamp = cache_folder() / "pruned"
    recent = stamp.exists() and time.time() - stamp.stat().st_mtime < _SECONDS_BETWEEN_CHECKS
    if not (recent and limit == values.size(DEFAULT_LIMIT)):
        # Whoever else is at work in the cache, the wheels are done, and a later build can prune.
        with contextlib.suppress(UnavailableError, FileNotFoundError):
            prune(limit)
            stamp.touch()


def _entries() -> Iterator[_CacheEntry]:
    """Yield all that can be pruned. A file with several links counts once, where it is kept longest."""
    seen: set[int] = set()
    for section, find in reversed(SECTIONS.items()):
        paths = find()
        groups = [paths] if paths and section in _REMOVED_WHOLE else [[path] for path in paths]
        for group in groups:
            size = 0
            for stat in map(os.lstat, _files_in(group)):
                if stat.st_ino not in seen:
                    seen.add(stat.st_ino)
                    size += stat.st_size
            yield _CacheEntry(section, group, size, max(map(last_used, group)))


def _files_in(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        for parent, _, names in os.walk(path):
            for name in names:
                yield Path(parent, name)


def _named(folder: str, pattern: str) -> list[Path]:
    """List what lies in a folder of the cache and matches the pattern. wheelforge makes no links there."""
    paths = (cache_folder() / folder).glob("*")
    return [path for path in paths if re.fullmatch(pattern, path.name) and not path.is_symlink()]


def _with_lock(paths: list[Path]) -> list[Path]:
    return [path for path in paths if path.is_dir() and path.with_name(f"{path.name}.lock").is_file()]


def _compiler_cache() -> list[Path]:
    entries = []
    for folder in _named("compiler", r"[0-9a-f]{2}"):
        entry = rf"{folder.name}[0-9a-f]{{62}}(\.lookups)?"
        entries += _named(f"compiler/{folder.name}", rf"{entry}|(tmp\w{{8}}|\.\w{{16}})\.part")
    return entries


def _conda_packages() -> list[Path]:
    folders = _with_lock(_named("packages", r".+-.+-.+"))
    return [folder for folder in folders if (folder / "info" / "index.json").is_file()]


def _uv_cache() -> list[Path]:
    folders = []
    for name in ("wheels", UV_CACHE_ELSEWHERE):
        if (cache_folder() / name / UV_CACHE_TAG).exists():
            folders += _named(name, _UV_FOLDERS)
    return folders


SECTIONS: dict[str, Callable[[], list[Path]]] = {
    "compiler": _compiler_cache,
    "finished": lambda: _named("finished", r"[0-9a-f]{32}"),
    "hashes": lambda: _named("hashes", r"[0-9a-f]{32}\.json"),
    "inventories": lambda: _named("inventories", r"[0-9a-f]{32}|\.[0-9a-f]{16}\.part"),
    "profiles": lambda: _named("profiles", r"[0-9a-f]{32}\.json"),
    "logs": lambda: _named("logs", r"[0-9]{8}-[0-9]{6}-[0-9a-f]{12}(-[0-9]+)?"),
    "downloads": lambda: _named("downloads", r"[0-9a-f]{16}|wheelforge-part-\w+"),
    "environments": lambda: _with_lock(_named("environments", r"([a-z]+-)*[0-9a-f]{16,}")),
    "packages": _conda_packages,
    "wheels": _uv_cache,
    "repodata": lambda: _named("repodata", r"[0-9a-f]{16}"),
}
"""For each section of the cache that is pruned, the function that lists wheelforge's own entries."""
