"""Sharing the compiler cache through any storage that sccache supports.

sccache runs here on the host, before and after a build, so the build needs neither network nor credentials.
"""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from wheelforge.build.environment import shared_folders
from wheelforge.build.provision import conda_pins, installed, time_limit
from wheelforge.build.session import Session
from wheelforge.build.workspace import Workspace
from wheelforge.compiler.storage.sccache import Storage
from wheelforge.platform import build_platform
from wheelforge.support.digest import digest
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.redaction import redact
from wheelforge.toolchain import specs
from wheelforge.toolchain.conda import unlocked_environment

_CHOOSES_STORAGE = re.compile(r"SCCACHE_(REDIS|BUCKET|GCS_BUCKET|AZURE|WEBDAV|MEMCACHED|GHA|OSS)\w*")

_log = logging.getLogger(__name__)


def pin_sccache(session: Session) -> None:
    """Also where no storage is set, since the machine that locks is seldom one that builds."""
    by_platform = {cell.platform: cell for cell in session.plan.cells}
    for cell in by_platform.values():
        try:
            conda_pins(session.lock, specs.sccache(cell.platform))
        except UnavailableError as error:
            session.observer.note(f"warning: sccache, which a remote cache needs, is not pinned: {error}")


class RemoteCache:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._enabled = session.options.use_cache and any(map(_CHOOSES_STORAGE.fullmatch, os.environ))
        self._warned_of_lock = False

    @contextlib.contextmanager
    def shared_with(self, workspace: Workspace) -> Iterator[None]:
        """Fetch the entries that this cell used elsewhere, and afterwards store those that it used here."""
        if not self._enabled:
            yield
            return
        store, _ = shared_folders(workspace.jobs)
        # Each list of keys has several names: the nearest one that exists is taken.
        family = (workspace.project.name, workspace.cell.family)
        names = [
            digest(*family, workspace.cell.id, workspace.source.digest),
            digest(*family, workspace.source.digest),
            digest(*family),
        ]
        # Parts run side by side, so each has a list of its own. One more list names them all.
        part = self._session.options.part
        of_parts = digest(names[0], "parts")
        part_names = [digest(of_parts, part.count, number) for number in range(part.count)] if part else []
        own_names = [part_names[part.number - 1]] if part else names
        known: set[str] = set()
        workspace.phase("fetching from the remote cache")
        with self._storage(workspace) as storage:
            if storage:
                known = storage.fetch_listed(names, store, own_names if part else storage.listed([of_parts]))
                _log.debug("%s: the remote cache has %d entries for it", workspace.cell.id, len(known))
        try:
            yield
        finally:
            self._store(workspace, own_names, store, known, {of_parts: part_names} if part else {})

    def _store(
        self,
        workspace: Workspace,
        names: list[str],
        store: Path,
        known: set[str],
        further: dict[str, list[str]],
    ) -> None:
        used = set()
        new = set()
        for event, key in workspace.cache_uses():
            used.add(key)
            if event == "compiled" or key not in known:
                new.add(key)
        workspace.report("storing in the remote cache", 0, 0)
        with self._storage(workspace) as storage:
            if storage and used:
                _log.debug("%s: storing %d entries in the remote cache", workspace.cell.id, len(new))
                storage.store_listed(dict.fromkeys(names, sorted(used)) | further, store, sorted(new))

    @contextlib.contextmanager
    def _storage(self, workspace: Workspace) -> Iterator[Storage | None]:
        """A remote cache that fails costs time, once, and not the build."""
        if not self._enabled:
            yield None
            return
        with contextlib.ExitStack() as stack:
            # Not in the run's folder: a socket's path must be short.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wheelforge-")))
            try:
                storage = Storage(self._sccache(workspace), folder, workspace.run.name)
                stack.enter_context(storage.serving())
            except UnavailableError as error:
                self._enabled = False
                self._session.observer.note(f"warning: this run goes without the remote cache: {error}")
                yield None
                return
            try:
                yield storage
            except OSError as error:
                storage.failures.append(str(error))
            if storage.failures:
                reason = redact("; ".join(storage.failures))
                self._session.observer.note(
                    f"warning: {workspace.cell.id}: the remote cache failed: {reason}"
                )

    def _sccache(self, workspace: Workspace) -> Path:
        lock = self._session.lock
        environment = specs.sccache(build_platform())
        with contextlib.suppress(InputError):
            return installed(lock, workspace, environment) / "bin" / "sccache"
        # It shapes no wheel, so a lock without it still serves.
        if not self._warned_of_lock:
            self._warned_of_lock = True
            self._session.observer.note(f"warning: {lock.path} does not pin sccache: run `wheelforge lock`")
        with time_limit(workspace):
            return unlocked_environment(environment.specs) / "bin" / "sccache"
