"""File locks between runs of wheelforge."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from wheelforge.support import waiting


def file_lock(path: Path) -> contextlib.AbstractContextManager[object]:
    """Wait for the lock that guards a path, in a way that a stop or the time limit can end."""
    lock = lock_for(path)
    while True:
        try:
            return lock.acquire(timeout=0.5)
        except filelock.Timeout:
            waiting.check()


def lock_for(path: Path) -> filelock.BaseFileLock:
    """Return the lock that guards a path, without taking it. Its file lies beside the path."""
    return filelock.FileLock(path.with_name(path.name + ".lock"), thread_local=False)


@contextlib.contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Lock the folder itself. That leaves no file, and also excludes runs that use another cache."""
    import fcntl  # Only here, since Windows has none.

    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
