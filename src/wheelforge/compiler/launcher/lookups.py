"""What the preprocessor has asked of the file system, and whether it would get the same answers now.

`lookups.c` logs the questions from inside gcc. They include the places where it found nothing, so a header
that newly hides another, or satisfies a `__has_include`, counts as a change.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from functools import cache

from .settings import MOVING, LauncherSettings

LOG_VARIABLE = "WHEELFORGE_LOOKUPS"
"""Names the log. Where it is set, gcc's wrapper script preloads the library."""
LIBRARY = "lookups.so"
"""The name of the compiled `lookups.c` in CUDA_HOME. Only a toolchain that can compile it has one."""

_READ = "R"
_LOOK = "L"
_CLOCK_OF_FILES = 5
"""CLOCK_REALTIME_COARSE, for which Python has no name."""


class FileView:
    """The files as one call of the launcher finds them. Each is looked at once, for all targets.

    A lookup is a letter for its kind, and a path.
    """

    def __init__(self, settings: LauncherSettings) -> None:
        self._installed = tuple(f"{real}/" for real, name in settings.folders.items() if name not in MOVING)
        self._started_ns = time.clock_gettime_ns(_CLOCK_OF_FILES)
        self._status = cache(_status)
        self._content = cache(_content)

    def answers(self, lookups: Iterable[str]) -> Iterator[str]:
        """Yield what each of these lookups finds."""
        twins: dict[object, int] = {}
        for lookup in lookups:
            status = self._status(lookup[1:])
            if status is None:
                yield "missing"
                continue
            answer = str(stat.S_IFMT(status.st_mode))
            # gcc takes two paths for one if they lead to one folder, or to files of equal content and time.
            identity: object = (status.st_dev, status.st_ino)
            if lookup[0] == _READ and stat.S_ISREG(status.st_mode):
                answer = self._content(lookup[1:])
                identity = (answer, int(status.st_mtime))
            yield f"{answer} {twins.setdefault(identity, len(twins))}"

    def has_answers(self, lookups: Iterable[str], answers: Iterable[str]) -> bool:
        """Whether each lookup finds what it found before.

        This stops at the first difference. So it looks only where gcc would, and the tracer records no more.
        """
        return all(now == before for now, before in zip(self.answers(lookups), answers, strict=True))

    def confirmed(self, log: bytes, output: str, included: Iterable[str]) -> list[str] | None:
        """List a log's lookups in order. None unless this view has what gcc saw, and that was only files.

        The log must have each file that the text says was `included`, or else gcc has got past it.
        """
        lookups: dict[str, None] = {}
        for record in dict.fromkeys(os.fsdecode(log).split("\0")[:-1]):
            kind = record[0]
            inode, _, path = record[1:].partition(" ")
            if path == output:
                continue
            if kind not in (_READ, _LOOK):
                return None
            if inode == "0":
                kind, path = _LOOK, self._first_missing(path)
            if not self._is_as_logged(kind, path, int(inode)):
                return None
            lookups[kind + path] = None
        return list(lookups) if all(_READ + file in lookups for file in included) else None

    def _is_as_logged(self, kind: str, path: str, inode: int) -> bool:
        status = self._status(path)
        if status is None or inode != status.st_ino:
            return status is None and inode == 0
        if kind == _LOOK or stat.S_ISDIR(status.st_mode):
            return True
        if not stat.S_ISREG(status.st_mode):
            return False
        # In this order, so that the hash is known to be of the bytes that gcc has read.
        self._content(path)
        now = _status(path)
        return now is not None and now.st_ino == inode and now.st_ctime_ns < self._started_ns

    def _first_missing(self, path: str) -> str:
        """Shorten a missing path in an installed folder. Thousands lie below a few missing folders."""
        folder = path.rpartition("/")[0]
        if folder.startswith(self._installed) and self._status(folder) is None:
            return self._first_missing(folder)
        return path


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116 (a Path for each of thousands would cost more than the call)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _content(path: str) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return hashlib.sha256(file.read()).hexdigest()
