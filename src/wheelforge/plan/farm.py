"""The matrices that a command works on, and the cells that it has chosen of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelforge.cuda import Target
from wheelforge.plan.cell import Cell, Plan
from wheelforge.platform import Platform
from wheelforge.support.errors import WheelforgeError


def qualified(plan: Plan, name: str) -> str:
    """A cell's id or family, led by `NAME/` in a farm, where other matrices may have the same."""
    return f"{plan.name}/{name}" if plan.farm else name


@dataclass(frozen=True, eq=False)
class MatrixCell:
    """A cell with the matrix that it is of."""

    plan: Plan
    cell: Cell

    @property
    def id(self) -> str:
        return qualified(self.plan, self.cell.id)

    @property
    def family(self) -> str:
        return qualified(self.plan, self.cell.family)

    @property
    def platform(self) -> Platform:
        return self.cell.platform

    @property
    def targets(self) -> tuple[Target, ...]:
        return self.cell.targets


@dataclass(frozen=True)
class FailedMatrix:
    """A matrix of a farm that failed as a whole, so that none of its cells was worked on."""

    name: str
    error: WheelforgeError


@dataclass(frozen=True)
class Farm:
    """A folder of matrices. A matrix on its own is a farm of one, without a folder."""

    plans: Sequence[Plan]
    cells: Sequence[MatrixCell]
    """The chosen ones, in the order of the plans."""
    folder: Path | None = None
    failed: Sequence[FailedMatrix] = ()
    not_built: Sequence[tuple[Path, str]] = ()
    """The folder's other YAML files, each with the reason."""

    def cells_by_plan(self) -> list[tuple[Plan, list[Cell]]]:
        """Leaves out a plan of which no cell is chosen."""
        found: dict[str, tuple[Plan, list[Cell]]] = {}
        for chosen in self.cells:
            _, cells = found.setdefault(chosen.plan.name, (chosen.plan, []))
            cells.append(chosen.cell)
        return list(found.values())

    def with_failures(self, more: Sequence[FailedMatrix]) -> "Farm":
        return replace(self, failed=sorted([*self.failed, *more], key=lambda failed: failed.name))

    @property
    def exit_code(self) -> int:
        return max((failed.error.exit_code for failed in self.failed), default=0)


def all_cells(plans: Sequence[Plan]) -> list[MatrixCell]:
    cells = []
    for plan in plans:
        cells += [MatrixCell(plan, cell) for cell in plan.cells]
    return cells
