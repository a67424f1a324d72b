"""Which entries of the compiler cache the last build made or used.

The launcher sets an entry's time whenever it writes or reads it. So the time at which a build began says all,
even of a build that was killed.
"""

import re
import time
from pathlib import Path

from wheelforge.support.folders import cache_folder

_KEY = re.compile(r"[0-9a-f]{64}")


def mark_start() -> None:
    """By a file's time: on a network drive, the clock that dates the entries is not this machine's."""
    _stamp().parent.mkdir(parents=True, exist_ok=True)
    _stamp().touch()


def entries() -> list[Path] | None:
    """Sorted; each is named by its key. None if no build has used this cache."""
    if not _stamp().exists():
        return None
    start = _stamp().stat().st_mtime_ns
    found = []
    for entry in (cache_folder() / "compiler").glob("*/*"):
        if _KEY.fullmatch(entry.name) and entry.stat().st_mtime_ns >= start:
            found.append(entry)
    return sorted(found)


def time_before_start() -> float:
    """A time for entries that no build has used, as late as it can be: pruning takes the oldest first."""
    start = _stamp().stat().st_mtime if _stamp().exists() else time.time()
    return start - 2  # Some file systems round.


def _stamp() -> Path:
    return cache_folder() / "last-build"
