"""Where wheelforge keeps what it can fetch or make again: the cache, and a folder in /tmp.

The latter serves a cache whose own path has a space or the like. `CC`, Python's own compiler flags and most
Makefiles split a path at such a character, whatever we quote. So a build then reaches the toolchain through
a link with a plain path, which needs no quotes, and the local engine builds beside that link.
"""

import contextlib
import os
import re
import stat
from pathlib import Path

import platformdirs

from wheelforge.support.digest import digest
from wheelforge.support.errors import UnavailableError

UV_CACHE_TAG = "CACHEDIR.TAG"
UV_CACHE_ELSEWHERE = "wheelforge-wheels"


def cache_folder() -> Path:
    """Return the cache's folder: `WHEELFORGE_CACHE`, or the platform's usual place."""
    chosen = os.environ.get("WHEELFORGE_CACHE")
    if chosen:
        return Path(chosen).expanduser().resolve()
    return platformdirs.user_cache_path("wheelforge")


def uv_cache_folder() -> Path:
    """Return uv's folder in the cache: `wheels`, unless that is a folder of the user's own.

    uv marks its folder so that git and backups pass over all that is in it.
    """
    usual = cache_folder() / "wheels"
    names = {path.name for path in usual.iterdir()} if usual.is_dir() else set()
    is_ours = UV_CACHE_TAG in names or names <= {"downloading.lock"}
    return usual if is_ours else cache_folder() / UV_CACHE_ELSEWHERE


def is_plain(path: Path) -> bool:
    """Whether the path can stand in a shell command or Makefile without quotes."""
    return re.fullmatch(r"[\w/.+@-]+", str(path)) is not None


def plain_root() -> Path:
    """Return this user's folder for links and builds with plain paths.

    It does not follow TMPDIR, which varies, since installed programs record their path.
    """
    return Path("/tmp").resolve() / f"wheelforge-{os.getuid()}"


def plain_link(folder: Path) -> Path:
    """Make a plain link to the folder. It has the same name each time, also after /tmp was emptied."""
    link = _made_root() / digest(str(folder))[:16]
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return link


def plain_folder(name: str) -> Path:
    """Make a folder with a plain path, which the caller must remove."""
    folder = _made_root() / name
    folder.mkdir(exist_ok=True)
    return folder


def _made_root() -> Path:
    """Make `plain_root()`, and refuse one that another user could have made or could write to."""
    root = plain_root()
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise UnavailableError(
            f"{root} is not a folder of this user's alone. Remove it, or set WHEELFORGE_CACHE to a folder "
            "whose path has only letters, digits and . _ - + @"
        )
    return root
