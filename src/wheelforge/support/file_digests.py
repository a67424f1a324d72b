"""Hashes of files, remembered between runs so that an unchanged file is not read again."""

import contextlib
import json
import os
import time
from pathlib import Path

from wheelforge.support import files
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.folders import cache_folder

# A second edit within one tick of the file system's clock leaves the same times, and a tick can be 2 s.
SETTLING_NS = 3 * 10**9


class FileDigests:
    """The remembered hashes of one set of files, which `subject` names.

    A hash is reused while device, inode, size, mtime and ctime are the same. No program can set ctime.
    """

    def __init__(self, subject: str, *, trust: bool = True) -> None:
        self._path = cache_folder() / "hashes" / f"{digest(subject)[:32]}.json"
        self._settled_before = time.time_ns() - SETTLING_NS
        self._saved = self._load() if trust else {}
        self._current: dict[str, str] = {}

    def of(self, path: str, status: os.stat_result) -> str:
        """Return the file's SHA-256. Take `status` first, so that an edit in between shows next time."""
        identity = (
            f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        )
        key = f"{path} {identity}"
        sha256 = self._saved.get(key) or file_digest(Path(path))
        if status.st_ctime_ns < self._settled_before:
            self._current[key] = sha256
        return sha256

    def save(self) -> None:
        """Store the hashes that were asked for, and drop all others."""
        if self._current == self._saved:
            return
        # A cache that is full or read-only only costs time.
        with contextlib.suppress(OSError):
            files.write(self._path, json.dumps(self._current).encode("ascii"))

    def forget(self) -> None:
        """Delete the stored hashes."""
        self._path.unlink(missing_ok=True)

    def _load(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}
