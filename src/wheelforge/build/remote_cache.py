"""Connecting a run to the remote compiler cache: sccache from the lock, and the transfers around a cell."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from wheelforge.build.provision import conda_pins, installed
from wheelforge.build.runs import RUN_VARIABLE
from wheelforge.build.session import Session
from wheelforge.build.workspace import Workspace
from wheelforge.compiler.remote import Listings, RemoteCache
from wheelforge.platform import build_platform
from wheelforge.support.errors import UnavailableError
from wheelforge.toolchain import specs


def pin_sccache(session: Session) -> None:
    """Pin sccache in the lock, also where no storage is set: the machine that locks seldom builds."""
    for platform in dict.fromkeys(cell.platform for cell in session.plan.cells):
        try:
            conda_pins(session.lock, specs.sccache(platform))
        except UnavailableError as error:
            session.observer.note(f"warning: sccache, which a remote cache needs, is not pinned: {error}")


def remote_cache_for(session: Session) -> RemoteCache:
    return RemoteCache(session.observer.note, {RUN_VARIABLE: session.folder.name})


@contextlib.contextmanager
def shared_with(remote: RemoteCache, session: Session, workspace: Workspace) -> Iterator[None]:
    """Fetch the entries that this cell used elsewhere, and after the block store those that it used here."""
    if not remote.is_enabled or not workspace.use_cache:
        yield
        return

    def find_sccache() -> Path:
        return installed(session.lock, workspace, specs.sccache(build_platform())) / "bin" / "sccache"

    listings = Listings(workspace.cell, workspace.project.name, workspace.source.digest, session.options.part)
    workspace.phase("fetching from the remote cache")
    held = remote.fetch(listings, find_sccache)
    try:
        yield
    finally:
        workspace.report("storing in the remote cache", 0, 0)
        remote.store(listings, find_sccache, workspace.read_journal(), held)
