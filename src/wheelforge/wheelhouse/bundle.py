"""From the finished wheels of a bundle's cells to the bundle and its manifest."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelforge.binary.readers.native import read_inventory
from wheelforge.check.bundle.picks import drivers_by_target
from wheelforge.check.judge import check_file
from wheelforge.plan.bundle import Bundle, bundles_of
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.question import question_for_bundle
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.errors import CheckError, InputError
from wheelforge.wheel.archive import epoch_of, pack
from wheelforge.wheel.build_map import Build
from wheelforge.wheel.merge import CellWheel, merge_cells
from wheelforge.wheelhouse.catalog import Catalog
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.manifest import Manifest
from wheelforge.wheelhouse.publish import publish
from wheelforge.wheelhouse.variant import make_variant

UNMERGED = "unmerged"
"""The folder, in an output folder, where a cell's wheel waits for the others of its bundle."""


@dataclass(frozen=True)
class Merge:
    """One wheel to be made."""

    bundles: Sequence[Bundle]
    """Several where they differ in Python alone and have the same wheels, as with abi3."""
    wheels: Sequence[BuiltWheel]
    """One for each cell of the first bundle. Its manifest lists all the cells that it serves."""

    @property
    def id(self) -> str:
        return self.bundles[0].id

    @property
    def cells(self) -> list[Cell]:
        cells: list[Cell] = []
        for bundle in self.bundles:
            cells += bundle.cells
        return cells


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def possible_merges(bundles: Iterable[Bundle], wheel_of: Callable[[Cell], BuiltWheel | None]) -> list[Merge]:
    """Leaves out each bundle of which a cell has no wheel."""
    merges: dict[str, Merge] = {}
    for bundle in bundles:
        wheels = [wheel for wheel in map(wheel_of, bundle.cells) if wheel]
        if len(wheels) < len(bundle.cells):
            continue
        key = digest(bundle.settings, [wheel.manifest.sha256 for wheel in wheels])
        if earlier := merges.get(key):
            joined = [_with_cells_of(one, other) for one, other in zip(earlier.wheels, wheels, strict=True)]
            merges[key] = Merge([*earlier.bundles, bundle], joined)
        else:
            merges[key] = Merge([bundle], wheels)
    return list(merges.values())


def _with_cells_of(wheel: BuiltWheel, other: BuiltWheel) -> BuiltWheel:
    cells = wheel.manifest.cells | other.manifest.cells
    return BuiltWheel(wheel.wheel, wheel.manifest.model_copy(update={"cells": cells}))


def make_bundle(planned: Merge, scratch: Path) -> BuiltWheel:
    """A wheel that has passed the check and awaits its tests, in `scratch`."""
    bundle = planned.bundles[0]
    label = bundle.cells[0].release_label
    wheels = [_cell_wheel(cell, built) for cell, built in zip(bundle.cells, planned.wheels, strict=True)]
    epoch = max(epoch_of(wheel.path) for wheel in wheels)
    tree = merge_cells(wheels, scratch, local=label.local, name_suffix=label.name_suffix)
    wheel = pack(tree, scratch, epoch=epoch)
    question = question_for_bundle(bundle)
    if label.variant:
        wheel = make_variant(wheel, bundle.cells[0], question, scratch, epoch)
    findings = check_file(wheel, question).findings
    if errors := [f"[{each.code}] {each.message}" for each in findings if each.severity == "error"]:
        raise CheckError("\n".join(["the bundle failed its check:", *errors]))
    return BuiltWheel(wheel, _manifest(wheel, planned))


def publish_bundle(built: BuiltWheel, folder: Path | Catalog, plan: Plan) -> BuiltWheel:
    """It replaces a wheel of its name, unless that is another bundle of the same matrix."""
    others = {bundle.settings for bundle in bundles_of(plan.cells)} - {built.manifest.settings}
    return publish(built, folder, lambda existing: existing.settings in others)


def _cell_wheel(cell: Cell, built: BuiltWheel) -> CellWheel:
    if cell.toolkit is None:
        raise InputError(f"{cell.id} has no CUDA, by which a bundle's loader picks a build")
    torch = cell.torch and built.manifest.toolchain.get("torch", cell.torch).partition("+")[0]
    drivers = drivers_by_target(read_inventory(built.wheel), cell.toolkit, cell.targets)
    build = Build(cell.build_name, cell.toolkit, torch, cell.targets, cell.stand_ins, drivers=drivers)
    return CellWheel(built.wheel, cell.local_label, build)


def _manifest(wheel: Path, planned: Merge) -> Manifest:
    """What differs between builds is in their own manifests. `cuda` and `torch` are the last one's."""
    builds = [built.manifest for built in planned.wheels]
    keys: dict[str, str] = {}
    targets: list[str] = []
    for build in builds:
        keys |= build.cells
        targets += build.targets
    fields = {
        "wheel": wheel.name,
        "sha256": file_digest(wheel),
        "size": wheel.stat().st_size,
        "cells": {cell.id: keys[cell.id] for cell in planned.cells},
        "targets": list(dict.fromkeys(targets)),
        "settings": planned.bundles[0].settings,
        "lock": digest([build.lock for build in builds]),
        "host_inputs": {},
        "toolchain": {},
        "kernels": {},
        "bundle": list(planned.cells[0].bundle),
        "builds": builds,
        "untested": [cell.id for cell in planned.cells],
    }
    return builds[-1].model_copy(update=fields)


def is_merged_as_planned(manifest: Manifest, cell: Cell, plan: Plan) -> bool:
    """Whether the wheel has the builds, settings and label that the matrix gives this cell's bundle."""
    return any(
        cell in bundle.cells and bundle.settings == manifest.settings for bundle in bundles_of(plan.cells)
    )
