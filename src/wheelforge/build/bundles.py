"""The last step of a build with `bundle`: merging the cells' wheels, and keeping the output folder true.

The cells deliver to the folder `unmerged`. A wheel stays there only while its bundle lacks a cell that this
run was not asked for, so that a later run or `wheelforge merge` can finish the work.
"""

import functools
import shutil
import time
from collections.abc import Iterable, Sequence

from wheelforge.build.freshness import Freshness
from wheelforge.build.install_test import import_and_test
from wheelforge.build.pipeline import CellResult
from wheelforge.build.provision import Provision
from wheelforge.build.session import Session
from wheelforge.build.siblings import refuse_siblings_name
from wheelforge.plan.bundle import Bundle, bundles_of
from wheelforge.plan.cell import Cell, Plan
from wheelforge.platform import can_run
from wheelforge.support.digest import digest
from wheelforge.support.errors import WheelforgeError
from wheelforge.support.locks import file_lock
from wheelforge.support.redaction import redact
from wheelforge.support.text import listed
from wheelforge.wheelhouse.bundle import (
    Merge,
    is_merged_as_planned,
    make_bundle,
    possible_merges,
    publish_bundle,
    remove_if_empty,
)
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.publish import finished_folder


def merge_bundles(session: Session, results: Sequence[CellResult]) -> None:
    """Each result then names its bundle's wheel, or says why there is none."""
    attempted = [result for result in results if result.cell.bundle and result.status != "skipped"]
    if attempted:
        # Of two runs that each finish one cell, the later must see the wheels of both.
        turn = finished_folder(digest("merge", session.wheelhouse))
        turn.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(turn):
            _Bundler(session, attempted).run()


def cells_to_test(plan: Plan, built: BuiltWheel) -> list[Cell]:
    """List the bundle's untested cells that this machine's CPU can run."""
    untested = [cell for cell in plan.cells if cell.id in built.manifest.untested]
    return [cell for cell in untested if can_run(cell.platform)]


def run_bundle_tests(session: Session, built: BuiltWheel) -> BuiltWheel:
    """Run the imports and tests of those cells on the merged wheel. Its new manifest says so."""
    untested = list(built.manifest.untested)
    for cell in cells_to_test(session.plan, built):
        workspace = session.workspace(cell)
        if cell.timeout:
            workspace.deadline = min(workspace.deadline or float("inf"), time.monotonic() + cell.timeout)
        workspace.write(f"==> testing the merged wheel {built.wheel.name}")
        try:
            provision = Provision(workspace, session.lock, session.engine)
            import_and_test(workspace, provision, session.engine, built.wheel.absolute())
        except WheelforgeError as error:
            message = f"with the build {cell.build_name} of the merged wheel, {error}\nlog: {workspace.log}"
            raise type(error)(redact(message, workspace.secrets.values())) from None
        finally:
            shutil.rmtree(session.folder / cell.id, ignore_errors=True)
        untested.remove(cell.id)
    return BuiltWheel(built.wheel, built.manifest.model_copy(update={"untested": untested}))


class _Bundler:
    def __init__(self, session: Session, results: Sequence[CellResult]) -> None:
        self._session = session
        self._results = {result.cell.id: result for result in results}
        self._cells = {cell.id: cell for cell in session.plan.cells}
        self._bundles = bundles_of(session.plan.cells)
        self._wheel_of = functools.cache(self._find_wheel)

    def run(self) -> None:
        session = self._session
        cells = session.plan.cells
        finished = list(filter(self._is_up_to_date, session.wheels_in(session.wheelhouse, cells)))
        if not session.options.use_cache:
            finished = [built for built in finished if not self._was_rebuilt(built)]
        session.withdraw(
            session.wheelhouse, cells, lambda built: self._is_ours(built) and built not in finished
        )
        for built in finished:
            if built.manifest.untested:
                self._finish_tests(built)
        for planned in possible_merges(self._bundles, lambda cell: self._wheel_of(cell.id)):
            ids = {cell.id for cell in planned.cells}
            is_there = any(ids <= built.manifest.cells.keys() for built in finished)
            if not is_there and not ids.isdisjoint(self._results):
                finished += self._merge(planned)

        merged = {}
        for built in finished:
            merged.update(dict.fromkeys(built.manifest.cells, built.wheel))
        waiting: set[str] = set()
        for bundle in self._bundles:
            if bundle.cells[0].id not in merged:
                waiting.update(self._wait_or_give_up(bundle))
        for cell_id, result in self._results.items():
            if result.wheel and cell_id not in waiting:
                result.wheel = merged.get(cell_id)
        self._clear_unmerged({*merged, *self._results}, waiting)

    def _note(self, text: str) -> None:
        self._session.observer.note(text)

    def _freshness(self, cell: Cell) -> Freshness:
        return Freshness(self._session, self._session.workspace(cell))

    def _find_wheel(self, cell_id: str) -> BuiltWheel | None:
        """That of this run, or else an earlier one's that is still up to date."""
        if cell_id in self._results and self._results[cell_id].status == "failed":
            return None
        if self._cells[cell_id].platform not in {each.cell.platform for each in self._results.values()}:
            return None
        try:
            freshness = self._freshness(self._cells[cell_id])
            found = freshness.find()
        except WheelforgeError:
            return None  # The run that builds this cell reports it.
        return found if found and freshness.was_tested(found) else None

    def _is_ours(self, built: BuiltWheel) -> bool:
        return any(self._session.owner.owns(built, result.cell) for result in self._results.values())

    def _was_rebuilt(self, built: BuiltWheel) -> bool:
        return any(self._results[each].wheel for each in built.manifest.cells if each in self._results)

    def _is_up_to_date(self, built: BuiltWheel) -> bool:
        manifest = built.manifest
        if not manifest.builds or not self._is_ours(built):
            return False
        for cell_id in manifest.cells.keys() & self._cells.keys():
            cell = self._cells[cell_id]
            if not is_merged_as_planned(manifest, cell, self._session.plan):
                return False
            own = BuiltWheel(built.wheel, manifest.of_cell(cell_id))
            try:
                freshness = self._freshness(cell)
            except WheelforgeError:
                return False
            if not (freshness.serves(own) and freshness.was_tested(own)):
                return False
        return built.is_intact()

    def _merge(self, planned: Merge) -> list[BuiltWheel]:
        """The bundle in the output folder; nothing if it failed."""
        session = self._session
        scratch = session.folder / planned.id
        self._note(f"{planned.id}: merging {listed(planned.bundles[0].builds, 12)}")
        try:
            built = run_bundle_tests(session, make_bundle(planned, scratch))
            refuse_siblings_name(session.plan, session.wheelhouse / built.wheel.name)
            owner = {"origin": session.owner.origin, "matrix": session.plan.name}
            built = BuiltWheel(built.wheel, built.manifest.model_copy(update=owner))
            return [publish_bundle(built, session.commons.catalog(session.wheelhouse), session.plan)]
        except WheelforgeError as error:
            self._fail(planned.id, [cell.id for cell in planned.cells], error)
            return []
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _finish_tests(self, built: BuiltWheel) -> None:
        """Test a bundle that `wheelforge merge` left untested."""
        try:
            publish_bundle(run_bundle_tests(self._session, built), built.wheel.parent, self._session.plan)
        except WheelforgeError as error:
            self._fail(built.wheel.name, built.manifest.cells, error)

    def _fail(self, name: str, cell_ids: Iterable[str], error: WheelforgeError) -> None:
        self._note(f"\nerror: {name}: {error}\n")
        for cell_id in self._results.keys() & set(cell_ids):
            self._results[cell_id].fail(error)
            self._results[cell_id].wheel = None

    def _wait_or_give_up(self, bundle: Bundle) -> list[str]:
        """For a bundle without a wheel: the cells whose wheels are to wait for those of another run."""
        ids = [cell.id for cell in bundle.cells]
        built = [self._results[each] for each in ids if each in self._results and self._results[each].wheel]
        lacking = [each for each in ids if self._wheel_of(each) is None] if built else []
        is_left_to_others = not self._results.keys() >= set(ids)
        if lacking:
            message = f"its bundle lacks {listed(lacking, 4)}"
            for result in built:
                result.message = message
            way_out = "Build that into the same folder, or gather all and run `wheelforge merge`"
            self._note(f"{bundle.id} is not merged: it lacks {listed(lacking, 4)}")
            if is_left_to_others:
                self._note(f"  {way_out}")
        return ids if is_left_to_others else []

    def _clear_unmerged(self, done: set[str], waiting: set[str]) -> None:
        """The cache keeps the wheels that go."""
        session = self._session

        def has_served(built: BuiltWheel) -> bool:
            cells = [self._cells[each] for each in built.manifest.cells if each in done & self._cells.keys()]
            is_ours = any(session.owner.owns(built, cell) for cell in cells)
            return is_ours and waiting.isdisjoint(built.manifest.cells)

        session.withdraw(session.output, session.plan.cells, has_served, quiet=True)
        remove_if_empty(session.output)
