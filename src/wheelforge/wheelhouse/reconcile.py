"""Comparing a folder's wheels with a plan. `build`, `merge` and `verify` all decide by `reconcile`.

Nothing here reads or writes a file.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wheelforge.plan.bundle import bundle_with
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.digest import settings_digest
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.manifest import Manifest


@dataclass(frozen=True)
class CurrentInputs:
    """What a wheel would be built from now, as far as the caller knows. What is unknown is not compared.

    A build learns these one after the other. `verify` gives neither `file_order` nor `context`, because they
    describe the machine that built the wheel, and it often runs on another.
    """

    source: str
    lock: Callable[[Cell], str | None] = lambda _: None
    """Gives the hash of a cell's pins, or None while the lock lacks some."""
    changed_host_files: Callable[[Manifest], Sequence[str]] = lambda _: ()
    """Gives those of a manifest's `host_inputs` that are no longer as recorded."""
    file_order: str | None = None
    context: str | None = None
    """That of the cells which are asked about."""


ChangeKind = Literal[
    "source",
    "file_order",
    "host_inputs",
    "settings",
    "builder",  # The matrix no longer has the cell that compiled the wheel.
    "lock",
    "context",
    "bundle_added_or_removed",  # One cell's wheel was built with `bundle` set otherwise.
    "bundle_removed",  # The wheel is a bundle, and the matrix has none.
    "bundle_builds",  # The matrix gives the bundle a build that it lacks.
    "bundle_settings",  # The matrix gives the bundle fewer builds, other settings or another label.
]


@dataclass(frozen=True)
class Change:
    """One reason why a wheel is outdated."""

    kind: ChangeKind
    names: tuple[str, ...] = ()
    """The host's changed files, the builder that is gone, or the cells that a bundle lacks."""


@dataclass(frozen=True)
class Reconciliation:
    """A folder's wheels, sorted by how they stand to some cells of a plan."""

    current: Sequence[BuiltWheel]
    outdated: Sequence[BuiltWheel]
    foreign: Sequence[BuiltWheel]
    """Those of another project or matrix, and those of other cells."""
    missing: Sequence[Cell]
    """The cells that have no wheel, not even an outdated one."""
    changes: Mapping[Path, Sequence[Change]]
    """Why each outdated wheel is outdated."""


def reconcile(
    plan: Plan,
    cells: Sequence[Cell],
    wheels: Iterable[BuiltWheel],
    inputs: CurrentInputs,
    owns: Callable[[BuiltWheel], bool] = lambda _: True,
) -> Reconciliation:
    """Sort wheels into current, outdated and foreign ones by their manifests, and find cells with none."""
    wanted = {cell.id: cell for cell in cells}
    current = []
    outdated = []
    foreign = []
    changes = {}
    claimed: set[str] = set()
    for built in wheels:
        served = [wanted[cell_id] for cell_id in built.manifest.cells if cell_id in wanted]
        if not served or not owns(built):
            foreign.append(built)
            continue
        claimed.update(built.manifest.cells)
        if found := list(dict.fromkeys(_changes(built.manifest, plan, served, inputs))):
            outdated.append(built)
            changes[built.wheel] = found
        else:
            current.append(built)
    missing = [cell for cell in cells if cell.id not in claimed]
    return Reconciliation(current, outdated, foreign, missing, changes)


def changed_inputs(
    manifest: Manifest, plan: Plan, cells: Sequence[Cell], inputs: CurrentInputs
) -> Iterator[Change]:
    """Yield what has changed since one build made a wheel for these cells. A bundle has several builds."""
    if manifest.source != inputs.source:
        yield Change("source")
    elif inputs.file_order is not None and manifest.file_order not in ("", inputs.file_order):
        yield Change("file_order")
    if paths := inputs.changed_host_files(manifest):
        yield Change("host_inputs", tuple(paths))
    if any(settings_digest(cell) != manifest.settings for cell in cells):
        yield Change("settings")
    builder = plan.cells_by_id.get(manifest.builder)
    if builder is None:
        yield Change("builder", (manifest.builder,))
    elif inputs.lock(builder) not in (None, manifest.lock):
        yield Change("lock")
    if cells and inputs.context not in (None, manifest.context):
        yield Change("context")


def _changes(
    manifest: Manifest, plan: Plan, cells: Sequence[Cell], inputs: CurrentInputs
) -> Iterator[Change]:
    if not manifest.builds:
        if any(bool(cell.bundle) != manifest.is_unmerged for cell in cells):
            yield Change("bundle_added_or_removed")
        yield from changed_inputs(manifest, plan, cells, inputs)
    elif change := _bundle_change(manifest, plan, cells):
        yield change
    else:
        for build in manifest.builds:
            yield from changed_inputs(build, plan, [cell for cell in cells if cell.id in build.cells], inputs)


def _bundle_change(manifest: Manifest, plan: Plan, cells: Sequence[Cell]) -> Change | None:
    """Return how a merged wheel differs from the bundle that the matrix gives these cells, if it does."""
    for cell in cells:
        if not cell.bundle:
            return Change("bundle_removed")
        bundle = bundle_with(cell, plan.cells)
        if bundle.settings != manifest.settings:
            lacking = tuple(each.id for each in bundle.cells if each.id not in manifest.cells)
            return Change("bundle_builds", lacking) if lacking else Change("bundle_settings")
    return None
