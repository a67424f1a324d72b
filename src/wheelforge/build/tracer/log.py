"""Following a path as the kernel does, and logging what is met on the way."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

Fingerprint = list[int] | None

_MAX_LINKS = 40
_SECOND_NS = 10**9
# The kernel stamps files by a clock that can be one tick behind.
_TICK_NS = 20 * 10**6
# These describe processes and hardware, not stored data. /dev/shm is an ordinary folder.
_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")


def fingerprint(status: os.stat_result | None) -> Fingerprint:
    """Return numbers that change with any edit of a file or of a folder's names. None if it is absent."""
    return None if status is None else [status.st_mode, status.st_size, status.st_ctime_ns]


def status_of(path: str) -> os.stat_result | None:
    """Return the status of a path itself, not of what a link there leads to. None if it cannot be had."""
    try:
        return os.lstat(path)
    except OSError:
        return None


class Log:
    """Logs the paths in the `watched` folders, but for the build's own.

    Those are the `pinned` folders, which never change, and `scratch`, which only the build changes.
    `project` is the project's folder, and `copy` that of the checkout around it.
    """

    def __init__(
        self,
        path: str,
        pinned: Sequence[str],
        scratch: Sequence[str],
        watched: Sequence[str],
        copy: str,
        project: str,
    ) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._pinned = tuple(f"{folder}/" for folder in pinned)
        self._own = (*self._pinned, *(f"{folder}/" for folder in scratch))
        self._watched = tuple(f"{folder.rstrip('/')}/" for folder in watched)
        real_folders = [Path(folder).resolve() for folder in self._own]
        self._around_own = {str(parent) for folder in real_folders for parent in folder.parents}
        self._copy = f"{copy}/"
        self._project = f"{project}/"
        self._written: set[str] = set()

    def add(self, *fields: object) -> None:
        """Write a line, unless the log has it already."""
        line = json.dumps(fields) + "\n"
        if line not in self._written:
            self._written.add(line)
            os.write(self._file, line.encode())

    def is_pinned(self, path: str) -> bool:
        """Whether the path lies in a folder that never changes."""
        return path.startswith(self._pinned) and os.path.normpath(path).startswith(self._pinned)

    def is_watched(self, path: str) -> bool:
        """Whether uses of this path are logged."""
        return f"{path}/".startswith(self._watched) and not f"{path}/".startswith(self._own)

    def use(self, pid: int, use: str, path: str, follows_link: bool = True) -> str:
        """Log a process's use of an absolute path, and each link on its way. Return where it leads.

        Links are followed now, since the build may make one, read through it and remove it.
        """
        if self.is_pinned(path):
            return path
        ahead = path.split("/")[::-1]
        reached = ""
        links = 0
        while ahead:
            name = ahead.pop()
            if name in ("", "."):
                continue
            if name == "..":
                self._note("look", reached)
                reached = reached.rpartition("/")[0]
                continue
            step = f"{reached}/{name}"
            if step in ("/proc/self", "/proc/thread-self"):
                step = f"/proc/{pid}"
            try:
                target = os.readlink(step) if ahead or follows_link else None  # noqa: PTH115 (faster)
            except (FileNotFoundError, NotADirectoryError):
                # The whole path says more than its first missing folder, unless it turns back.
                reached = step if ".." in ahead else os.path.normpath("/".join([step, *ahead[::-1]]))
                break
            except OSError:
                target = None
            if target is None or links == _MAX_LINKS:
                reached = step
                continue
            self._note("look", step)
            links += 1
            ahead += target.split("/")[::-1]
            if target.startswith("/"):
                reached = ""
        self._note(use, reached or "/")
        if use != "write" and reached.startswith(self._copy) and not reached.startswith(self._project):
            self._note_if_missing(pid, reached)
        return reached

    def _note_if_missing(self, pid: int, path: str) -> None:
        # git looks at every tracked file, and has been told which ones the copy lacks.
        if status_of(path) is None and Path(f"/proc/{pid}/exe").readlink().name != "git":
            self.add("missing", path.removeprefix(self._copy))

    def _note(self, use: str, path: str) -> None:
        if not path or not self.is_watched(path):
            return
        if f"{path}/".startswith(_KERNEL_FOLDERS) and not path.startswith("/dev/shm/"):
            return
        if use != "list" and path in self._around_own:
            return
        status = status_of(path)
        if use == "read" and status is not None:
            _let_clock_advance(status)
        self.add(use, path, fingerprint(status))


def _let_clock_advance(status: os.stat_result) -> None:
    """Wait until a further edit would get another time stamp. Some file systems count in two seconds."""
    tick = 2 * _SECOND_NS if status.st_ctime_ns % _SECOND_NS == 0 else _TICK_NS
    age = time.time_ns() - status.st_ctime_ns
    if 0 <= age < tick:
        time.sleep((tick - age) / _SECOND_NS)
