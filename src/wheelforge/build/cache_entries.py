"""Which files in the cache folder are wheelforge's own. No others are counted or deleted.

`WHEELFORGE_CACHE` may name a folder in which the user has a `runs` or `logs` too. So an entry is known by the
name that wheelforge made up for it, which holds a hash, and by its lock file where it has one.
"""

import re
from collections.abc import Callable
from pathlib import Path

from wheelforge.support.folders import UV_CACHE_ELSEWHERE, UV_CACHE_TAG, cache_folder

# uv's names for the parts of its cache, each with the version of its layout.
_UV_PARTS = r"(archive|builds|files|flat-index|git|interpreter|sdists|simple|wheels)-v[0-9]+"


def runs() -> list[Path]:
    """The scratch folders of runs, alive or dead."""
    return _with_lock(_named("runs", r"[0-9a-f]{12}"))


def _compiler() -> list[Path]:
    entries = []
    for folder in _named("compiler", r"[0-9a-f]{2}"):
        entries += _named(
            f"compiler/{folder.name}", rf"{folder.name}[0-9a-f]{{62}}|(tmp\w{{8}}|\.\w{{16}})\.part"
        )
    return entries


def _conda_packages() -> list[Path]:
    folders = _with_lock(_named("packages", r".+-.+-.+"))
    return [folder for folder in folders if (folder / "info" / "index.json").is_file()]


def _uv_cache() -> list[Path]:
    parts = []
    for name in ("wheels", UV_CACHE_ELSEWHERE):
        if (cache_folder() / name / UV_CACHE_TAG).exists():
            parts += _named(name, _UV_PARTS)
    return parts


PARTS: dict[str, Callable[[], list[Path]]] = {
    "compiler": _compiler,
    "finished": lambda: _named("finished", r"[0-9a-f]{32}"),
    "hashes": lambda: _named("hashes", r"[0-9a-f]{32}\.json"),
    "profiles": lambda: _named("profiles", r"[0-9a-f]{32}\.json"),
    "logs": lambda: _named("logs", r"[0-9]{8}-[0-9]{6}-[0-9a-f]{12}(-[0-9]+)?"),
    "downloads": lambda: _named("downloads", r"[0-9a-f]{16}|wheelforge-part-\w+"),
    "environments": lambda: _with_lock(_named("environments", r"([a-z]+-)*[0-9a-f]{16,}")),
    "packages": _conda_packages,
    "wheels": _uv_cache,
    "repodata": lambda: _named("repodata", r"[0-9a-f]{16}"),
}
"""For each part of the cache that is pruned, the function that lists its entries."""


def _named(part: str, pattern: str) -> list[Path]:
    """The files and folders in a part whose whole name matches. wheelforge makes no links there."""
    paths = (cache_folder() / part).glob("*")
    return [path for path in paths if re.fullmatch(pattern, path.name) and not path.is_symlink()]


def _with_lock(paths: list[Path]) -> list[Path]:
    return [path for path in paths if path.is_dir() and path.with_name(f"{path.name}.lock").is_file()]
