"""Merging bundles whose cells were built on several machines. Each is tested as merged, where it can be."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelforge.build.bundles import cells_to_test, run_bundle_tests
from wheelforge.build.session import Observer, Options, open_session
from wheelforge.plan.bundle import Bundle, bundles_of
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.farm import Farm, qualified
from wheelforge.release.owners import WheelsByMatrix
from wheelforge.release.verify.stale import why_stale
from wheelforge.support.errors import CheckError, WheelforgeError
from wheelforge.support.folders import cache_folder
from wheelforge.toolchain.lock import Lock, lock_path
from wheelforge.wheelhouse.bundle import (
    Merge,
    make_bundle,
    possible_merges,
    publish_bundle,
    remove_if_empty,
)
from wheelforge.wheelhouse.folder import BuiltWheel, FoundWheel
from wheelforge.wheelhouse.manifest import manifest_path


@dataclass(frozen=True)
class MergeResult:
    plan: Plan
    bundle: Bundle
    wheel: Path | None = None
    error: WheelforgeError | None = None
    is_tested: bool = False

    @property
    def id(self) -> str:
        return qualified(self.plan, self.bundle.id)


def merge_folder(
    folder: Path, farm: Farm, engine: str | None, observer_for: Callable[[Plan], Observer]
) -> list[MergeResult]:
    """Make each bundle that has a chosen cell, and test it unless `engine` is None.

    Its cells' own wheels are then removed.
    """
    wheels = WheelsByMatrix(folder, farm)
    results = []
    for plan, cells in farm.cells_by_plan():
        ids = {cell.id for cell in cells}
        bundles = [each for each in bundles_of(plan.cells) if any(cell.id in ids for cell in each.cells)]
        if not bundles:
            continue
        try:
            test = functools.partial(_tested, plan, folder, engine, observer_for(plan))
            gathered = _Gathered(plan, wheels.of(plan.name), wheels.source(plan), test)
            results += gathered.merge(bundles, folder)
        except WheelforgeError as error:
            results += [MergeResult(plan, bundle, error=error) for bundle in bundles]
    return results


def _tested(
    plan: Plan, folder: Path, engine: str | None, observer: Observer, built: BuiltWheel
) -> BuiltWheel:
    """Test the bundle. If this machine lacks the means, it stays untested, and `verify` refuses it."""
    if engine is None or not cells_to_test(plan, built):
        return built
    # New pins in the lock file could make the wheels stale.
    options = Options(output=folder, engine=engine, lock="private")
    try:
        with open_session(plan, options, observer) as session:
            return run_bundle_tests(session, built)
    except CheckError:
        raise
    except WheelforgeError as error:
        observer.note(f"warning: {built.wheel.name} cannot be tested here: {error}")
        return built


def _is_unmerged(wheel: FoundWheel) -> bool:
    return wheel.manifest is not None and wheel.manifest.is_unmerged


class _Gathered:
    """The wheels of one matrix. They must be as fresh as `verify` demands."""

    def __init__(
        self, plan: Plan, wheels: Sequence[FoundWheel], source: str, test: Callable[[BuiltWheel], BuiltWheel]
    ) -> None:
        self._test = test
        self._plan = plan
        self._wheels = wheels
        self._source = source
        lock = Lock(lock_path(plan.path))
        self._locks = {cell.id: lock.digest(cell) for cell in plan.cells}

    def merge(self, bundles: Sequence[Bundle], folder: Path) -> list[MergeResult]:
        """An abi3 wheel also serves the bundles of other Pythons, so those count though not chosen."""
        results = {}
        unmerged = []
        finished: dict[Path, tuple[BuiltWheel, list[Bundle]]] = {}
        for bundle in bundles_of(self._plan.cells):
            if built := self._finished(bundle):
                finished.setdefault(built.wheel, (built, []))[1].append(bundle)
            elif faults := [fault for fault in map(self._fault, bundle.cells) if fault]:
                error = CheckError("\n  ".join(["it lacks a build:", *faults]))
                results[bundle.id] = MergeResult(self._plan, bundle, error=error)
            else:
                unmerged.append(bundle)
        for built, served in finished.values():
            if any(each in bundles for each in served):
                results |= self._results(served, functools.partial(self._finish_tests, built))
            else:
                results |= {each.id: MergeResult(self._plan, each, built.wheel) for each in served}
        for planned in possible_merges(unmerged, self._wheel_of):
            if any(each in bundles for each in planned.bundles):
                results |= self._results(planned.bundles, functools.partial(self._make, planned, folder))
        self._remove_merged([result.bundle for result in results.values() if result.wheel])
        return [results[bundle.id] for bundle in bundles]

    def _results(self, bundles: Sequence[Bundle], obtain: Callable[[], BuiltWheel]) -> dict[str, MergeResult]:
        """Obtain the one wheel of these bundles, and give each its result."""
        try:
            built = obtain()
        except WheelforgeError as error:
            return {each.id: MergeResult(self._plan, each, error=error) for each in bundles}
        is_tested = not built.manifest.untested
        return {each.id: MergeResult(self._plan, each, built.wheel, is_tested=is_tested) for each in bundles}

    def _finish_tests(self, built: BuiltWheel) -> BuiltWheel:
        tested = self._test(built)
        return built if tested == built else publish_bundle(tested, built.wheel.parent, self._plan)

    def _claiming(self, cell: Cell) -> list[FoundWheel]:
        return [wheel for wheel in self._wheels if wheel.manifest and cell.id in wheel.manifest.cells]

    def _why_unfit(self, wheel: FoundWheel, cells: Sequence[Cell]) -> str | None:
        if wheel.fault:
            return wheel.fault
        return next(why_stale(wheel.valid_manifest(), self._plan, cells, self._source, self._locks), None)

    def _finished(self, bundle: Bundle) -> BuiltWheel | None:
        """One that an earlier job merged, and may have tested."""
        for wheel in self._claiming(bundle.cells[0]):
            if not _is_unmerged(wheel) and self._why_unfit(wheel, bundle.cells) is None:
                return BuiltWheel(wheel.path, wheel.valid_manifest())
        return None

    def _own_wheels(self, cell: Cell) -> list[FoundWheel]:
        return [wheel for wheel in self._claiming(cell) if _is_unmerged(wheel)]

    def _fault(self, cell: Cell) -> str | None:
        wheels = self._own_wheels(cell)
        if not wheels:
            return f"{cell.id} has no wheel here: wheelforge build --only {qualified(self._plan, cell.id)}"
        for wheel in wheels:
            if reason := self._why_unfit(wheel, [cell]):
                return f"{wheel.path}: {reason}"
        if len({wheel.valid_manifest().sha256 for wheel in wheels}) > 1:
            return f"{cell.id} has several wheels. Keep one: {', '.join(str(wheel.path) for wheel in wheels)}"
        return None

    def _wheel_of(self, cell: Cell) -> BuiltWheel:
        wheel = self._own_wheels(cell)[0]
        return BuiltWheel(wheel.path, wheel.valid_manifest())

    def _make(self, planned: Merge, folder: Path) -> BuiltWheel:
        # Not in /tmp, which is often too small for all builds unpacked.
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="merge-", dir=cache_folder()) as scratch:
            return publish_bundle(self._test(make_bundle(planned, Path(scratch))), folder, self._plan)

    def _remove_merged(self, bundles: Sequence[Bundle]) -> None:
        """An abi3 wheel stays while the bundle of another Python still needs it."""
        merged: set[str] = set()
        for bundle in bundles:
            merged.update(cell.id for cell in bundle.cells)
        for wheel in self._wheels:
            if wheel.manifest and wheel.manifest.is_unmerged and merged >= wheel.manifest.cells.keys():
                wheel.path.unlink()
                manifest_path(wheel.path).unlink()
                remove_if_empty(wheel.path.parent)
