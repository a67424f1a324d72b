"""Paths that need no quotes, for a cache whose own path has a space or the like.

`CC`, Python's own compiler flags and most Makefiles split a path at such a character, whatever we quote. So a
build then reaches the toolchain through a link in /tmp, and the local engine builds there.
"""

import contextlib
import os
import re
import stat
from pathlib import Path

from wheelforge.support.digest import digest
from wheelforge.support.errors import UnavailableError


def is_plain(path: Path) -> bool:
    return re.fullmatch(r"[\w/.+@-]+", str(path)) is not None


def plain_root() -> Path:
    """Where such links and builds lie. Not by TMPDIR, which varies: programs record their path."""
    return Path("/tmp").resolve() / f"wheelforge-{os.getuid()}"


def plain_link(folder: Path) -> Path:
    """Make a link to the folder. It has the same name each time, also after /tmp was emptied."""
    link = _made_root() / digest(str(folder))[:16]
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return link


def plain_folder(name: str) -> Path:
    """Make a folder, which the caller must remove."""
    folder = _made_root() / name
    folder.mkdir(exist_ok=True)
    return folder


def _made_root() -> Path:
    root = plain_root()
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise UnavailableError(
            f"{root} is not a folder of this user's alone. Remove it, or set WHEELFORGE_CACHE to a folder "
            "whose path has only letters, digits and . _ - + @"
        )
    return root
