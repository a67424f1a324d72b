"""sccache as a key-value store, for the storage backends and the `SCCACHE_*` variables that it supports.

It has no commands to get or put a file. But it caches what a program named `cicc` makes of an input, and
ours is one that hands over a file if it is there and fails if it is not.

sccache is built on OpenDAL, whose Python package would need no such trick. But that package's wheels (0.47)
cannot reach Redis over TLS, and it knows none of sccache's variables.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelforge.support import files, process
from wheelforge.support.errors import UnavailableError
from wheelforge.support.redaction import redact
from wheelforge.toolchain.cuda_home import write_script

_SERVER_VARIABLES = {
    "SCCACHE_START_SERVER": "1",
    "SCCACHE_NO_DAEMON": "1",
    "SCCACHE_IDLE_TIMEOUT": "0",
    # sccache takes a failed transfer for a miss, and tells of it only in its log.
    "SCCACHE_LOG": "sccache::cache=warn,sccache::compiler=warn,sccache::server=debug",
}
_FAILURE_IN_LOG = re.compile(
    r"(?:Got unexpected error|Cache read error|Cache timed out|Error executing cache write).*"
)
_START_SECONDS = 10
_UPLOAD_SECONDS = 30
_TRANSFERS_AT_A_TIME = 8


@contextlib.contextmanager
def serving(program: Path, variables: Mapping[str, str]) -> Iterator["Sccache"]:
    """Run an sccache server for the length of the block. Raises UnavailableError if it does not start."""
    # Not in the cache folder: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="wheelforge-") as name:
        folder = Path(name)
        write_script(folder / "cicc", "exec cp payload entry")
        env = {**os.environ, **variables, "SCCACHE_SERVER_UDS": str(folder / "socket")}
        env.pop("SCCACHE_ERROR_LOG", None)
        log = folder / "log"
        with (
            log.open("w") as file,
            process.start([program], env=env | _SERVER_VARIABLES, stdout=file) as server,
        ):
            deadline = time.monotonic() + _START_SECONDS
            while not (folder / "socket").exists():
                if server.poll() is not None or time.monotonic() > deadline:
                    _, _, error = log.read_text(errors="replace").partition("sccache: error:")
                    reason = _shortened(error) or "its storage does not answer"
                    raise UnavailableError(f"sccache did not start: {reason}")
                time.sleep(0.02)
            yield Sccache(program, folder, env)
            process.capture([program, "--stop-server"], env=env)
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_START_SECONDS)


class Sccache:
    """A client of a running sccache server, which gets and puts files by name."""

    def __init__(self, program: Path, folder: Path, env: dict[str, str]) -> None:
        self._program = program
        self._folder = folder
        self._env = env
        self._puts = 0
        self._accepted_puts = 0

    def get(self, name: str) -> bytes | None:
        """Return the small file that has this name, or None if it cannot be had."""
        file = self._folder / "got"
        return file.read_bytes() if self._download(name, file) else None

    def put(self, name: str, data: bytes) -> None:
        """Start to upload a small file."""
        file = self._folder / "put"
        file.write_bytes(data)
        self.put_files({name: file})

    def get_files(self, targets: Mapping[str, Path]) -> set[str]:
        """Download each name to its path, and return the names that could not be had."""
        with ThreadPoolExecutor(_TRANSFERS_AT_A_TIME) as pool:
            found = list(pool.map(self._download, targets, targets.values()))
        return {name for name, was_found in zip(targets, found, strict=True) if not was_found}

    def put_files(self, payloads: Mapping[str, Path]) -> None:
        """Start to upload each file under its name. `await_uploads` tells whether they arrived."""
        with ThreadPoolExecutor(_TRANSFERS_AT_A_TIME) as pool:
            self._accepted_puts += sum(pool.map(self._upload, payloads, payloads.values()))
        self._puts += len(payloads)

    def await_uploads(self) -> None:
        """Wait for the uploads, and raise OSError if any did not arrive."""
        if lost := self._puts - self._count_arrivals():
            cause = self.logged_failure() or "the storage did not confirm them"
            raise OSError(f"{lost} of {self._puts} entries could not be stored ({cause})")

    def logged_failure(self) -> str:
        """Return the first failed transfer in the server's log, or an empty string."""
        found = _FAILURE_IN_LOG.search((self._folder / "log").read_text(errors="replace"))
        return _shortened(found[0]) if found else ""

    def _download(self, name: str, target: Path) -> bool:
        if self.logged_failure():  # After one failure, each further try could cost a minute.
            return False
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            if not self._call_cicc(name, Path(folder), self._env):
                return False
            with files.replacing(target) as draft:
                shutil.move(Path(folder, "entry"), draft)
        return True

    def _upload(self, name: str, payload: Path) -> bool:
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            Path(folder, "payload").symlink_to(payload)
            return self._call_cicc(name, Path(folder), self._env | {"SCCACHE_RECACHE": "1"})

    def _call_cicc(self, name: str, folder: Path, env: Mapping[str, str]) -> bool:
        """Have sccache make the folder's `entry`: from its storage, or else from the folder's `payload`."""
        (folder / "name").write_text(f"wheelforge {name}")
        command: process.Command = [self._program, self._folder / "cicc", "name", "-o", "entry"]
        return process.capture(command, env=env, cwd=folder).returncode == 0

    def _count_arrivals(self) -> int:
        """Count the uploads that arrive. sccache answers before it uploads, so only its statistics tell."""
        ended = 0
        deadline = time.monotonic() + _UPLOAD_SECONDS
        while True:
            done = process.capture([self._program, "--show-stats", "--stats-format=json"], env=self._env)
            if done.returncode:
                return 0
            stats = json.loads(done.stdout)["stats"]
            written = int(stats["cache_writes"])
            failed = int(stats["cache_write_errors"])
            if written + failed > ended:
                ended = written + failed
                deadline = time.monotonic() + _UPLOAD_SECONDS
            if ended >= self._accepted_puts or time.monotonic() > deadline:
                return written
            time.sleep(0.05)


def _shortened(text: str) -> str:
    return " ".join(redact(text).split())[:300]
