"""Why a wheel is not what the source, the matrix and the lock would give today."""

from collections.abc import Iterator, Mapping, Sequence

from wheelforge.plan.bundle import bundle_with
from wheelforge.plan.cell import Cell, Plan
from wheelforge.support.text import listed
from wheelforge.wheelhouse import host_inputs
from wheelforge.wheelhouse.bundle import is_merged_as_planned
from wheelforge.wheelhouse.manifest import Manifest
from wheelforge.wheelhouse.staleness import changed_inputs


def why_stale(
    manifest: Manifest, plan: Plan, cells: Sequence[Cell], source: str, locks: Mapping[str, str | None]
) -> Iterator[str]:
    """`cells` are those that the wheel claims, and `locks` the digest of each cell's pins."""
    if not manifest.builds:
        if any(bool(cell.bundle) != manifest.is_unmerged for cell in cells):
            yield "`bundle` has changed in the matrix since it was built. Build it again"
        yield from _of_one_build(manifest, cells, source, locks)
        return
    for cell in cells:
        if not is_merged_as_planned(manifest, cell, plan):
            yield _other_bundle(manifest, cell, plan)
            return
    reasons: list[str] = []
    for build in manifest.builds:
        reasons += _of_one_build(build, (), source, locks)
    yield from dict.fromkeys(reasons)


def _other_bundle(manifest: Manifest, cell: Cell, plan: Plan) -> str:
    if not cell.bundle:
        return "it is a bundle, and the matrix no longer has `bundle`. Build it again"
    if lacking := [each.id for each in bundle_with(cell, plan.cells).cells if each.id not in manifest.cells]:
        return f"it lacks the build of {listed(lacking)}. Build it again"
    return "the matrix has changed for this bundle since it was built. Build it again"


def _of_one_build(
    manifest: Manifest, cells: Sequence[Cell], source: str, lock_digests: Mapping[str, str | None]
) -> Iterator[str]:
    changed = changed_inputs(manifest, source=source, cells=cells, lock=lock_digests.get(manifest.builder))
    if "source" in changed:
        yield "it was built from other source than this. Build it again, or verify from its commit"
    if edited := host_inputs.edited(manifest.host_inputs, manifest.machine):
        yield f"it was built from other content than {listed(edited)} has here. Build it again"
    if "settings" in changed:
        yield "the matrix has changed for this cell since it was built. Build it again"
    if manifest.builder not in lock_digests:
        yield f"it was compiled in {manifest.builder}, which the matrix no longer has. Build it again"
    if "lock" in changed:
        yield "it was built with other pins than the lock file holds. Build it again"
