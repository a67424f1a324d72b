"""`wheelforge merge`: making bundles of wheels that were built on several machines."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from wheelforge.build.bundles import cells_to_test, run_bundle_tests
from wheelforge.build.session import Observer, Options, open_session
from wheelforge.plan.bundle import Bundle, bundles_of, bundles_with
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.farm import Farm, qualified
from wheelforge.release.gathered import GatheredWheels, why_stale
from wheelforge.support.errors import CheckError, WheelforgeError
from wheelforge.support.folders import cache_folder
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.merge import MergeResult, merge_bundles, remove_unmerged
from wheelforge.wheelhouse.output import OutputFolder
from wheelforge.wheelhouse.staleness import changes_since


def merge_folder(
    folder: Path, farm: Farm, engine: str | None, observer_for: Callable[[Plan], Observer]
) -> list[MergeResult]:
    """Make each bundle that has a chosen cell, and test it unless `engine` is None.

    The cells' wheels must be as current as `verify` demands. Once they are merged, they are removed.
    """
    wheels = GatheredWheels(folder, farm)
    output = OutputFolder(folder, wheels.matrices)
    results = []
    for plan, cells in farm.cells_by_plan():
        chosen = bundles_with(cells, plan.cells)
        if not chosen:
            continue
        test = functools.partial(_tested, plan, folder, engine, observer_for(plan))
        try:
            results += _merge_matrix(plan, chosen, wheels, output, test)
        except WheelforgeError as error:
            results += [MergeResult(plan, bundle, error=error) for bundle in chosen]
    return results


def _merge_matrix(
    plan: Plan,
    chosen: Sequence[Bundle],
    gathered: GatheredWheels,
    output: OutputFolder,
    test: Callable[[BuiltWheel], BuiltWheel],
) -> list[MergeResult]:
    inputs = gathered.inputs(plan)
    found = gathered.of(plan.name)
    wheels = [BuiltWheel(wheel.path, wheel.manifest) for wheel in found if wheel.manifest]
    altered = {wheel.path: wheel.fault for wheel in found}

    def fault_of(built: BuiltWheel, cells: Sequence[Cell]) -> str | None:
        changes = changes_since(built.manifest, plan, cells, inputs)
        return altered[built.wheel] or next(map(why_stale, changes), None)

    finished: dict[str, BuiltWheel] = {}
    own_wheels = {}
    lacks = {}
    # An abi3 wheel also serves the bundles of other Pythons, so those count though they are not chosen.
    for bundle in bundles_of(plan.cells):
        for cell in bundle.cells:
            claiming = [built for built in wheels if cell.id in built.manifest.cells]
            for built in claiming:
                if built.manifest.builds and bundle.id not in finished and not fault_of(built, bundle.cells):
                    finished[bundle.id] = built
            own = [built for built in claiming if built.manifest.is_unmerged]
            if reason := _why_unusable(plan, cell, own, fault_of):
                lacks[cell.id] = reason
            else:
                own_wheels[cell.id] = own[0]

    # Not in /tmp, which is often too small for all builds unpacked.
    scratch = cache_folder()
    scratch.mkdir(parents=True, exist_ok=True)
    results = merge_bundles(
        plan,
        chosen,
        output,
        finished=finished,
        wheel_of=lambda cell: own_wheels.get(cell.id),
        test=test,
        scratch=scratch,
    )
    # Another project's wheels may wait in the same folder, with the same ids of cells.
    projects = {built.manifest.project for built in wheels if built.manifest.source == inputs.source}
    ours = [built for built in wheels if built.manifest.project in projects]
    remove_unmerged(plan, [result.bundle for result in results.values() if result.wheel], ours, output)
    return [results.get(bundle.id) or _incomplete(plan, bundle, lacks) for bundle in chosen]


def _why_unusable(
    plan: Plan,
    cell: Cell,
    own: Sequence[BuiltWheel],
    fault_of: Callable[[BuiltWheel, Sequence[Cell]], str | None],
) -> str | None:
    """Say why the cell's own wheels cannot go into its bundle. There must be one, or several equal ones."""
    if not own:
        return f"{cell.id} has no wheel here: wheelforge build --only {qualified(plan, cell.id)}"
    for built in own:
        if fault := fault_of(built, [cell]):
            return f"{built.wheel}: {fault}"
    if len({built.manifest.sha256 for built in own}) > 1:
        return f"{cell.id} has several wheels. Keep one: {', '.join(str(built.wheel) for built in own)}"
    return None


def _incomplete(plan: Plan, bundle: Bundle, lacks: Mapping[str, str]) -> MergeResult:
    reasons = [lacks[cell.id] for cell in bundle.cells if cell.id in lacks]
    return MergeResult(plan, bundle, error=CheckError("\n  ".join(["it lacks a build:", *reasons])))


def _tested(
    plan: Plan, folder: Path, engine: str | None, observer: Observer, built: BuiltWheel
) -> BuiltWheel:
    """Test a merged wheel. If this machine lacks the means, it stays untested, and `verify` refuses it."""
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
