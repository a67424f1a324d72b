"""Sharing the compiler cache through any storage that sccache supports.

sccache runs here on the host, before and after a build, so the build needs neither network nor credentials.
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
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelforge import process
from wheelforge.build.job import Job, shared_folders
from wheelforge.build.launcher.store import entry_path
from wheelforge.build.runs import MARK
from wheelforge.build.session import Session
from wheelforge.digest import digest
from wheelforge.errors import UnavailableError
from wheelforge.redaction import redact
from wheelforge.toolchain.conda import unlocked_environment
from wheelforge.toolchain.kit import write_script

_CHOOSES_STORAGE = re.compile(r"SCCACHE_(REDIS|BUCKET|GCS_BUCKET|AZURE|WEBDAV|MEMCACHED|GHA|OSS)\w*")
_KEY = re.compile(r"[0-9a-f]{64}")
_START_SECONDS, _UPLOAD_SECONDS = 10, 30


class RemoteCache:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._enabled = session.options.use_cache and any(map(_CHOOSES_STORAGE.fullmatch, os.environ))

    @contextlib.contextmanager
    def shared_with(self, job: Job) -> Iterator[None]:
        """Fetch the entries that this cell used elsewhere, and afterwards store those that it used here."""
        if not self._enabled:
            yield
            return
        store, _ = shared_folders(job.jobs)
        # Each list of keys has several names: the nearest one that exists is taken.
        family = (job.project.name, job.cell.family)
        names = [
            digest(*family, job.cell.id, job.source.digest),
            digest(*family, job.source.digest),
            digest(*family),
        ]
        known: set[str] = set()
        job.phase("fetching from the remote cache")
        with self._storage(job) as storage:
            if storage:
                known = storage.fetch_listed(names, store)
        try:
            yield
        finally:
            keys = sorted({key for _, key in job.cache_uses()})
            job.report("storing in the remote cache", 0, 0)
            with self._storage(job) as storage:
                if storage and keys:
                    made = {key for event, key in job.cache_uses() if event == "compiled"}
                    storage.store_listed(
                        names, store, keys, [key for key in keys if key in made or key not in known]
                    )

    @contextlib.contextmanager
    def _storage(self, job: Job) -> Iterator["_Storage | None"]:
        """A remote cache that fails costs time, once, and not the build."""
        if not self._enabled:
            yield None
            return
        with contextlib.ExitStack() as stack:
            # Not in the run's folder: a socket's path must be short.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wheelforge-")))
            try:
                storage = _Storage(folder, job.run.name)
                stack.enter_context(storage.serving())
            except UnavailableError as error:
                self._enabled = False
                self._session.observer.note(f"warning: this run goes without the remote cache: {error}")
                yield None
            else:
                yield storage


class _Storage:
    def __init__(self, folder: Path, run: str) -> None:
        self._folder = folder
        self._sccache = unlocked_environment(["sccache"]) / "bin" / "sccache"
        self._env = {**os.environ, "SCCACHE_SERVER_UDS": str(folder / "socket"), MARK: run}
        write_script(folder / "cicc", "exec cp payload entry")

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        env = self._env | {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1", "SCCACHE_IDLE_TIMEOUT": "0"}
        log = self._folder / "log"
        with log.open("w") as file, process.start([self._sccache], env=env, stdout=file) as server:
            deadline = time.monotonic() + _START_SECONDS
            while not (self._folder / "socket").exists():
                if server.poll() is not None or time.monotonic() > deadline:
                    said = (
                        " ".join(log.read_text(errors="replace").split())[:300]
                        or "its storage does not answer"
                    )
                    raise UnavailableError(redact(f"sccache did not start: {said}"))
                time.sleep(0.02)
            yield
            # It finishes its uploads before it goes.
            process.capture([self._sccache, "--stop-server"], env=self._env)
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_UPLOAD_SECONDS)

    def fetch_listed(self, names: list[str], store: Path) -> set[str]:
        listing = self._folder / "listing"
        if not any(self._exchange(name, target=listing) for name in names):
            return set()
        keys = set(_KEY.findall(listing.read_text("ascii", "replace")))
        absent = [key for key in keys if not entry_path(store, key).exists()]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda key: self._exchange(key, target=entry_path(store, key)), absent))
        return keys

    def store_listed(self, names: list[str], store: Path, keys: list[str], new: list[str]) -> None:
        listing = self._folder / "listing"
        listing.write_text(json.dumps(keys))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda key: self._exchange(key, payload=entry_path(store, key)), new))
        for name in names:
            self._exchange(name, payload=listing)

    def _exchange(self, name: str, *, payload: Path | None = None, target: Path | None = None) -> bool:
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            folder = Path(scratch)
            (folder / "name").write_text(f"wheelforge {name}")
            if payload:
                (folder / "payload").symlink_to(payload)
            env = self._env | ({"SCCACHE_RECACHE": "1"} if payload else {})
            command: process.Command = [self._sccache, self._folder / "cicc", "name", "-o", "entry"]
            found = process.capture(command, env=env, cwd=folder).returncode == 0
            if found and target:
                draft = target.with_name(f"{folder.name}.part")
                Path(shutil.move(folder / "entry", draft)).replace(target)
            return found
