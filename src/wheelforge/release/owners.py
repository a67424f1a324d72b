"""Which matrix of a farm each wheel in a folder is of. A cell's id does not say: many matrices have it."""

from pathlib import Path

from wheelforge.plan.cell import Plan
from wheelforge.plan.digest import settings_digest
from wheelforge.plan.farm import Farm
from wheelforge.project.sources.tree import source_digest
from wheelforge.support.errors import WheelforgeError
from wheelforge.wheelhouse.folder import FoundWheel, find_wheels
from wheelforge.wheelhouse.manifest import Manifest


class WheelsByMatrix:
    def __init__(self, folder: Path, farm: Farm) -> None:
        self._folder = folder
        self._farm = farm
        self._sources: dict[str, str] = {}
        self._names = {plan.name for plan in farm.plans}
        for plan in farm.plans[:1]:
            self._names.update(file.stem for file in plan.farm)  # The broken ones too.
        self._names.update(failed.name for failed in farm.failed)
        self._wheels: dict[str | None, list[FoundWheel]] = {}
        self.all = find_wheels(folder)
        for wheel in self.all:
            self._wheels.setdefault(self._owner(wheel.manifest), []).append(wheel)

    def of(self, name: str) -> list[FoundWheel]:
        return self._wheels.get(name, [])

    @property
    def unowned(self) -> list[FoundWheel]:
        return self._wheels.get(None, [])

    def source(self, plan: Plan) -> str:
        if plan.name not in self._sources:
            self._sources[plan.name] = source_digest(plan, self._folder)
        return self._sources[plan.name]

    def _owner(self, manifest: Manifest | None) -> str | None:
        if self._farm.folder is None:
            return self._farm.plans[0].name
        if manifest is None:
            return None
        if manifest.matrix:
            return manifest.matrix if manifest.matrix in self._names else None
        # An older manifest does not name its matrix.
        for plan in self._farm.plans:
            if self._has_inputs_of(manifest, plan):
                return plan.name
        return None

    def _has_inputs_of(self, manifest: Manifest, plan: Plan) -> bool:
        if not any(
            cell.id in manifest.cells and settings_digest(cell) == manifest.settings for cell in plan.cells
        ):
            return False
        try:
            return manifest.source == self.source(plan)
        except (WheelforgeError, OSError):
            return False  # Reported if that matrix is chosen.
