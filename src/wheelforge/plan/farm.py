"""The matrices that a command works on, and the cells that it has chosen of them.

Every command works on a `Farm`. A matrix on its own is a farm of one, and differs only in what users see:
its cells are shown without its name, and its failure ends the command.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelforge.plan.cell import Cell, Plan
from wheelforge.platform import Platform
from wheelforge.support.errors import WheelforgeError, from_os_error


def qualified(plan: Plan, name: str) -> str:
    """Prefix a cell's id or family with `NAME/` in a farm, where other matrices may have the same."""
    return f"{plan.name}/{name}" if plan.farm else name


@dataclass(frozen=True, eq=False)
class MatrixCell:
    """A cell together with its matrix."""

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


@dataclass(frozen=True)
class FailedMatrix:
    """A matrix of a farm that failed as a whole, so that none of its cells was worked on."""

    name: str
    error: WheelforgeError


@contextlib.contextmanager
def isolating_failure(plan: Plan, on_failure: Callable[[FailedMatrix], None]) -> Iterator[None]:
    """Report a failure of the block as that of the matrix, so that the farm's other matrices go on."""
    try:
        yield
    except (WheelforgeError, OSError) as error:
        if not plan.farm:
            raise
        on_failure(FailedMatrix(plan.name, from_os_error(error) if isinstance(error, OSError) else error))


@dataclass(frozen=True)
class Farm:
    """The plans of a folder of matrices, or of one matrix."""

    plans: Sequence[Plan]
    cells: Sequence[MatrixCell]
    """The chosen ones, in the order of the plans."""
    folder: Path | None = None
    """None for a matrix on its own."""
    failed: Sequence[FailedMatrix] = ()
    not_built: Sequence[tuple[Path, str]] = ()
    """The folder's other YAML files, each with the reason."""

    @property
    def path(self) -> Path:
        """What -m takes to load it again."""
        return self.folder or self.plans[0].path

    def cells_by_plan(self) -> list[tuple[Plan, list[Cell]]]:
        """Group the chosen cells by their plan. A plan without a chosen cell is left out."""
        found: dict[str, tuple[Plan, list[Cell]]] = {}
        for chosen in self.cells:
            _, cells = found.setdefault(chosen.plan.name, (chosen.plan, []))
            cells.append(chosen.cell)
        return list(found.values())

    def with_failures(self, more: Sequence[FailedMatrix]) -> "Farm":
        return replace(self, failed=sorted([*self.failed, *more], key=lambda failed: failed.name))

    @property
    def exit_code(self) -> int:
        """The highest exit code of the matrices that failed, or 0."""
        return max((failed.error.exit_code for failed in self.failed), default=0)


def all_cells(plans: Sequence[Plan]) -> list[MatrixCell]:
    return [MatrixCell(plan, cell) for plan in plans for cell in plan.cells]
