"""Which wheels are this project's, in an output folder that several projects may share."""

import os
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelforge.build.siblings import is_of_sibling
from wheelforge.plan.cell import Cell, Plan
from wheelforge.support.digest import digest
from wheelforge.wheel.name import WheelName
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.manifest import Manifest


def marks_of(manifest: Manifest, farm: Collection[str]) -> list[str]:
    """What a catalog files a wheel under. `farm` has the names of the matrices, which own theirs alone."""
    marks = [f"cell {cell_id}" for cell_id in manifest.cells]
    if manifest.matrix in farm:
        return [f"matrix {manifest.matrix}", *marks]
    return [f"project {manifest.project}", f"origin {manifest.origin}", *marks]


class Owner:
    def __init__(self, plan: Plan, folder: Path, output: Path) -> None:
        # An sdist's name changes with its version, and a fetched project has no place. The matrix stands in.
        has_folder = not (plan.source.is_fetched or plan.project.is_file())
        home = (plan.project / plan.source.subdirectory if has_folder else plan.path).resolve()
        self.origin = digest(os.path.relpath(home, output))
        """Where the project lies as seen from the output folder, so that both can move together."""
        self._plan = plan
        self._folder_name = canonicalize_name(folder.name)
        self._holds_output = output.is_relative_to(folder)
        self._is_pinned = plan.source.origin is not None
        self._is_readable = True
        self._declared: str | None = None
        try:
            self._declared = _declared_name(folder / "pyproject.toml")
        except (ValueError, TypeError, AttributeError):
            self._is_readable = False  # Each cell reports this.

    def marks(self, cells: Iterable[Cell]) -> tuple[list[str], list[str]]:
        """The conditions for `Catalog.wheels` that each wheel meets which `owns` could accept for a cell."""
        projects = [f"project {name}" for name in (self._declared, self._folder_name) if name is not None]
        owners = [f"matrix {self._plan.name}", *projects, f"origin {self.origin}", "origin "]
        return owners, [f"cell {cell.id}" for cell in cells]

    def owns(self, built: BuiltWheel, cell: Cell, delivered: Path | None = None) -> bool:
        """`delivered` is the cell's new wheel, which tells the name where only setup.py knows it."""
        manifest = built.manifest
        if cell.id not in manifest.cells or is_of_sibling(manifest, self._plan, self.origin):
            return False
        if self._is_pinned and manifest.origin == self.origin:
            return True
        if self._declared and manifest.project == self._declared:
            return True
        has_folder_name = manifest.project == self._folder_name
        if not manifest.origin:  # An older manifest does not say where its project lies.
            return has_folder_name or (self._holds_output and not self._is_readable)
        if manifest.origin == self.origin:
            return has_folder_name or not self._is_readable
        return (
            has_folder_name
            and delivered is not None
            and _distribution(delivered) == _distribution(built.wheel)
        )


def _declared_name(pyproject: Path) -> str | None:
    if not pyproject.exists():
        return None
    table = tomllib.loads(pyproject.read_text("utf-8-sig")).get("project", {})
    return canonicalize_name(table["name"]) if "name" in table else None


def _distribution(wheel: Path) -> str:
    return canonicalize_name(WheelName.parse(wheel.name).distribution)
