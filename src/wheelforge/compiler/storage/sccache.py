"""sccache as a key-value store, for the many storage backends that it supports.

It has no commands to get or put a file. But it caches what a program named `cicc` makes of an input, and
ours is one that hands over a file if it is there and fails if it is not.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelforge.build.runs import RUN_VARIABLE
from wheelforge.compiler.launcher.store import entry_path
from wheelforge.support import files, process
from wheelforge.support.errors import UnavailableError
from wheelforge.support.redaction import redact
from wheelforge.toolchain.cuda_home import write_script

_KEY = re.compile(r"[0-9a-f]{64}")
_FAILURE_IN_LOG = re.compile(
    r"(?:Got unexpected error|Cache read error|Cache timed out|Error executing cache write).*"
)
_START_SECONDS = 10
_UPLOAD_SECONDS = 30
_TRANSFERS_AT_A_TIME = 8


class Storage:
    def __init__(self, sccache: Path, folder: Path, run: str) -> None:
        self._sccache = sccache
        self._folder = folder
        self._log = folder / "log"
        self.failures: list[str] = []
        self._env = {**os.environ, "SCCACHE_SERVER_UDS": str(folder / "socket"), RUN_VARIABLE: run}
        write_script(folder / "cicc", "exec cp payload entry")

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        env = self._env | {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1", "SCCACHE_IDLE_TIMEOUT": "0"}
        # sccache takes a failed transfer for a miss, and tells of it only in its log.
        env["SCCACHE_LOG"] = "sccache::cache=warn,sccache::compiler=warn,sccache::server=debug"
        env.pop("SCCACHE_ERROR_LOG", None)
        log = self._log
        with log.open("w") as file, process.start([self._sccache], env=env, stdout=file) as server:
            deadline = time.monotonic() + _START_SECONDS
            while not (self._folder / "socket").exists():
                if server.poll() is not None or time.monotonic() > deadline:
                    _, _, error = log.read_text(errors="replace").partition("sccache: error:")
                    reason = _shortened(error) or "its storage does not answer"
                    raise UnavailableError(f"sccache did not start: {reason}")
                time.sleep(0.02)
            yield
            process.capture([self._sccache, "--stop-server"], env=self._env)
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_START_SECONDS)

    def listed(self, names: Sequence[str]) -> set[str]:
        """The keys in the first listing that exists."""
        listing = self._folder / "listing"
        if any(self._fetch(name, listing) for name in names):
            return set(_KEY.findall(listing.read_text("ascii", "replace")))
        return set()

    def fetch_listed(self, names: list[str], store: Path, further: Iterable[str] = ()) -> set[str]:
        """Fetch the entries of the first listing that exists, and of each `further` one.

        Returns the keys that the storage holds.
        """
        keys = self.listed(names)
        for name in further:
            keys |= self.listed([name])
        absent = [key for key in keys if not entry_path(store, key).exists()]
        with ThreadPoolExecutor(_TRANSFERS_AT_A_TIME) as pool:
            fetched = list(pool.map(lambda key: self._fetch(key, entry_path(store, key)), absent))
        if failure := self._logged_failure():
            self.failures.append(f"entries could not be fetched ({failure})")
        for key, found in zip(absent, fetched, strict=True):
            if not found:
                keys.remove(key)
        return keys

    def store_listed(self, listings: Mapping[str, list[str]], store: Path, new: list[str]) -> None:
        """Upload the `new` entries, and then each listing of keys under its name."""
        present = [key for key in new if entry_path(store, key).exists()]
        with ThreadPoolExecutor(_TRANSFERS_AT_A_TIME) as pool:
            sent = list(pool.map(lambda key: self._exchange(key, payload=entry_path(store, key)), present))
        listing = self._folder / "listing"
        for name, keys in listings.items():
            listing.write_text(json.dumps(keys))
            sent.append(self._exchange(name, payload=listing))
        if lost := len(sent) - self._await_uploads(sum(sent)):
            cause = self._logged_failure() or "the storage did not confirm them"
            self.failures.append(f"{lost} of {len(sent)} entries could not be stored ({cause})")

    def _fetch(self, name: str, target: Path) -> bool:
        # After one failure, each further try could cost a minute.
        return not self._logged_failure() and self._exchange(name, target=target)

    def _await_uploads(self, expected: int) -> int:
        """How many arrived. sccache answers before it uploads, so only its statistics tell."""
        ended = 0
        deadline = time.monotonic() + _UPLOAD_SECONDS
        while True:
            done = process.capture([self._sccache, "--show-stats", "--stats-format=json"], env=self._env)
            if done.returncode:
                return 0
            stats = json.loads(done.stdout)["stats"]
            written = int(stats["cache_writes"])
            failed = int(stats["cache_write_errors"])
            if written + failed > ended:
                ended = written + failed
                deadline = time.monotonic() + _UPLOAD_SECONDS
            if ended >= expected or time.monotonic() > deadline:
                return written
            time.sleep(0.05)

    def _logged_failure(self) -> str:
        found = _FAILURE_IN_LOG.search(self._log.read_text(errors="replace"))
        return _shortened(found[0]) if found else ""

    def _exchange(self, name: str, *, payload: Path | None = None, target: Path | None = None) -> bool:
        """Upload `payload` under the name, or download what has that name to `target`."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            folder = Path(scratch)
            (folder / "name").write_text(f"wheelforge {name}")
            if payload:
                (folder / "payload").symlink_to(payload)
            env = self._env | ({"SCCACHE_RECACHE": "1"} if payload else {})
            command: process.Command = [self._sccache, self._folder / "cicc", "name", "-o", "entry"]
            found = process.capture(command, env=env, cwd=folder).returncode == 0
            if found and target:
                with files.replacing(target) as draft:
                    shutil.move(folder / "entry", draft)
            return found


def _shortened(text: str) -> str:
    return " ".join(redact(text).split())[:300]
