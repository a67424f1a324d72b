"""Keeping the matrices of a farm from removing or replacing each other's wheels."""

from pathlib import Path

from wheelforge.plan.cell import Plan
from wheelforge.support.errors import InputError
from wheelforge.wheelhouse.manifest import Manifest, manifest_path, read_manifest


def is_of_sibling(manifest: Manifest, plan: Plan, origin: str) -> bool:
    """Whether another matrix of the same folder built the wheel, and is still there to answer for it."""
    if manifest.matrix in ("", plan.name):
        return False
    if plan.farm:
        return _is_in_farm(manifest.matrix, plan)
    # Outside a farm, two matrices of one project folder are two ways to build the same wheel.
    is_beside = any(
        (plan.path.parent / f"{manifest.matrix}{suffix}").exists() for suffix in (".yaml", ".yml")
    )
    return is_beside and manifest.origin != origin


def refuse_siblings_name(plan: Plan, wheel: Path) -> None:
    """`wheel` is where the matrix is about to put its own."""
    try:
        other = read_manifest(manifest_path(wheel)).matrix
    except (FileNotFoundError, InputError):
        return
    if other != plan.name and _is_in_farm(other, plan):
        raise InputError(
            f"{wheel.name} would be the wheel of both the matrices {other} and {plan.name}\n"
            "  Give them different versions, or SM sets of different names, or leave the cell out of one.\n"
            f"  If {other} no longer builds that wheel, delete it and its manifest"
        )


def _is_in_farm(name: str, plan: Plan) -> bool:
    return any(file.stem == name for file in plan.farm)
