"""Sharing the compiler cache through any storage that sccache supports.

sccache runs on the host, before and after a cell's build, so the build needs neither network nor credentials.
A step's key is not known before the build runs. So each build also stores a listing of the keys that it used,
and the next one fetches what that listing names.
"""

import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelforge.compiler.journal import Journal
from wheelforge.compiler.launcher.cache import entry_path
from wheelforge.compiler.parts import Part
from wheelforge.compiler.storage.local import store_folder
from wheelforge.compiler.storage.sccache import Sccache, serving
from wheelforge.plan.cell import Cell
from wheelforge.support.digest import digest
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.redaction import redact

_CHOOSES_STORAGE = re.compile(r"SCCACHE_(REDIS|BUCKET|GCS_BUCKET|AZURE|WEBDAV|MEMCACHED|GHA|OSS|COS)\w*")
_KEY = re.compile(r"[0-9a-f]{64}")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listings:
    """The names of the listings for one build of a cell."""

    cell: Cell
    project: str
    source_digest: str
    part: Part | None

    @property
    def of_cell(self) -> list[str]:
        """The names of the whole cell's listing, the most exact first. The first that exists is read."""
        family = (self.project, self.cell.family)
        exact = digest(*family, self.cell.id, self.source_digest)
        return [exact, digest(*family, self.source_digest), digest(*family)]

    @property
    def of_parts(self) -> str:
        """The name of the listing that names those of the parts, which run side by side."""
        return digest(self.of_cell[0], "parts")

    def of_each_part(self, count: int) -> list[str]:
        return [digest(self.of_parts, count, number) for number in range(count)]

    @property
    def own(self) -> list[str]:
        """The names under which this build stores its listing."""
        return [self.of_each_part(self.part.count)[self.part.number - 1]] if self.part else self.of_cell


class RemoteCache:
    """The remote storage of one run. A failure of it is a warning, and never fails the build."""

    def __init__(self, warn: Callable[[str], None], variables: Mapping[str, str]) -> None:
        """`variables` are added to the environment of sccache's processes."""
        self._warn = warn
        self._variables = variables
        self.is_enabled = any(map(_CHOOSES_STORAGE.fullmatch, os.environ))
        """Whether a storage is set. This turns false once sccache has failed to start."""

    def fetch(self, listings: Listings, find_sccache: Callable[[], Path]) -> set[str]:
        """Download the entries that the cell used elsewhere, and return the keys that the storage holds."""
        held: set[str] = set()
        with self._connected(listings.cell, find_sccache) as sccache:
            if sccache:
                keys = _first_listing(sccache, listings.of_cell)
                for name in listings.own if listings.part else _first_listing(sccache, [listings.of_parts]):
                    keys |= _first_listing(sccache, [name])
                absent = {key: entry for key, entry in _entries(keys).items() if not entry.exists()}
                held = keys - sccache.get_files(absent)
                _log.debug("%s: the remote cache has %d entries for it", listings.cell.id, len(held))
                if failure := sccache.logged_failure():
                    raise OSError(f"entries could not be fetched ({failure})")
        return held

    def store(
        self, listings: Listings, find_sccache: Callable[[], Path], journal: Journal, held: Collection[str]
    ) -> None:
        """Upload the entries that the build made, or used and the storage lacks, and then their listing."""
        used = sorted({key for _, key in journal.cache_uses})
        if not used:
            return
        new = {key for event, key in journal.cache_uses if event == "compiled" or key not in held}
        with self._connected(listings.cell, find_sccache) as sccache:
            if sccache:
                _log.debug("%s: storing %d entries in the remote cache", listings.cell.id, len(new))
                sccache.put_files({key: entry for key, entry in _entries(new).items() if entry.exists()})
                for name in listings.own:
                    sccache.put(name, json.dumps(used).encode())
                if part := listings.part:
                    sccache.put(listings.of_parts, json.dumps(listings.of_each_part(part.count)).encode())
                sccache.await_uploads()

    @contextlib.contextmanager
    def _connected(self, cell: Cell, find_sccache: Callable[[], Path]) -> Iterator[Sccache | None]:
        """Yield a client, or None if sccache does not start. Turn a failure in the block into a warning."""
        with contextlib.ExitStack() as stack:
            sccache = None
            if self.is_enabled:
                try:
                    sccache = stack.enter_context(serving(find_sccache(), self._variables))
                except (UnavailableError, InputError) as error:  # The latter: a lock that lacks sccache.
                    self.is_enabled = False  # Each try would cost time.
                    self._warn(f"warning: this run goes without the remote cache: {error}")
            try:
                yield sccache
            except (OSError, UnavailableError) as error:
                self._warn(f"warning: {cell.id}: the remote cache failed: {redact(str(error))}")


def _first_listing(sccache: Sccache, names: Iterable[str]) -> set[str]:
    """Return the keys in the first of these listings that exists. Whatever else it holds is ignored."""
    for name in names:
        if (listing := sccache.get(name)) is not None:
            return set(_KEY.findall(listing.decode("ascii", "replace")))
    return set()


def _entries(keys: Iterable[str]) -> dict[str, Path]:
    store = store_folder()
    return {key: entry_path(store, key) for key in sorted(keys)}
