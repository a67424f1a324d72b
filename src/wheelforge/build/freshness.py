"""Whether a finished wheel still stands for a cell, and if not, why."""

import functools
import logging
from collections.abc import Iterator

from wheelforge.build.session import Session
from wheelforge.build.workspace import Workspace
from wheelforge.check.cells import has_tags
from wheelforge.plan.cell import Cell
from wheelforge.plan.digest import settings_digest
from wheelforge.support.digest import digest
from wheelforge.wheel.name import WheelName
from wheelforge.wheelhouse.folder import BuiltWheel, built_wheels_in
from wheelforge.wheelhouse.manifest import Manifest
from wheelforge.wheelhouse.publish import finished_folder
from wheelforge.wheelhouse.staleness import Input, changed_inputs

_log = logging.getLogger(__name__)

_INPUT_NAMES: dict[Input, str] = {
    "source": "the source",
    "file_order": "the order of the files' times",
    "settings": "the matrix's settings",
    "lock": "the lock",
    "context": "the commit, engine, passed variables or wheelforge",
}


class Freshness:
    def __init__(self, session: Session, workspace: Workspace) -> None:
        self._session = session
        self._cell = workspace.cell
        self.source = session.source.digest
        self.settings = settings_digest(workspace.cell)
        self.context = session.context(workspace)

    @functools.cached_property
    def _family(self) -> dict[str, Cell]:
        return {cell.id: cell for cell in self._session.plan.cells if cell.family == self._cell.family}

    def key(self, cell: Cell | None = None) -> str:
        """Of this cell, or of one that differs from it in Python alone."""
        cell = cell or self._cell
        return digest(cell.id, self.source, self.settings, self._session.lock.digest(cell), self.context)

    def is_current(self, manifest: Manifest) -> bool:
        """Whether compiling now would start from the same inputs. The matrix's settings are not compared."""
        builder = self._family.get(manifest.builder)
        if builder is None or manifest.lock != self._session.lock.digest(builder):
            return False
        return self._has_same_inputs(manifest)

    def serves(self, built: BuiltWheel) -> bool:
        """An abi3 or py3-none wheel serves other Pythons than the one that built it."""
        return (
            built.manifest.settings == self.settings
            and self.is_current(built.manifest)
            and (not built.manifest.unrecorded or built.manifest.sha256 in self._session.compiled)
            and has_tags(WheelName.parse(built.wheel.name), self._cell)
        )

    def was_tested(self, built: BuiltWheel) -> bool:
        return built.manifest.cells.get(self._cell.id) == self.key()

    def find(self) -> BuiltWheel | None:
        """A wheel that needs no compiling: the output folder's before the cache's."""
        for built in filter(self.serves, self._candidates()):
            if built.is_intact():
                reuse = "reusing" if self.was_tested(built) else "testing, without compiling,"
                _log.debug("%s: %s %s: its inputs are unchanged", self._cell.id, reuse, built.wheel)
                return built
            self._session.observer.note(f"{built.wheel} is missing or damaged, so it is not used")
        return None

    def is_ours(self, built: BuiltWheel) -> bool:
        return self._session.owner.owns(built, self._cell)

    def is_outdated(self, built: BuiltWheel) -> bool:
        """Whether it is ours and cannot serve. Pins that the lock still lacks may yet turn out the same."""
        manifest = built.manifest
        if not self.is_ours(built):
            return False
        builder = self._family.get(manifest.builder)
        if builder and self._session.lock.digest(builder) is None:
            return not self._has_same_inputs(manifest)
        return not self.is_current(manifest)

    def why_stale(self) -> str:
        earlier = next(filter(self.is_ours, self._session.earlier), None)
        if earlier is None:
            return "not built yet"
        manifest = earlier.manifest
        builder = self._family.get(manifest.builder, self._cell)
        inputs = changed_inputs(
            manifest,
            source=self.source,
            cells=[self._cell],
            lock=self._session.lock.digest(builder) or "",
            file_order=self._session.source.order_digest,
            context=self.context,
        )
        changed = [_INPUT_NAMES[name] for name in inputs]
        if paths := self._session.host_changes(manifest.host_inputs):
            more = f" (and {len(paths) - 1} more of this machine's files)" if len(paths) > 1 else ""
            changed.append(paths[0] + more)
        if not changed and manifest.unrecorded:
            return manifest.unrecorded
        if not changed:
            return "its wheel is missing or damaged"
        return f"{' and '.join(changed)} changed"

    def _has_same_inputs(self, manifest: Manifest) -> bool:
        """All but the settings and the lock."""
        order = self._session.source.order_digest
        if changed_inputs(manifest, source=self.source, file_order=order, context=self.context):
            return False
        return not self._session.host_changes(manifest.host_inputs)

    def _candidates(self) -> Iterator[BuiltWheel]:
        yield from self._session.wheels_in(self._session.output, self._family.values())
        for cell in self._family.values():
            yield from built_wheels_in(finished_folder(self.key(cell)))
