"""What the release gate finds: the wheel of each cell, and the reasons not to release."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

from wheelforge.check.result import FileResult
from wheelforge.plan.cell import Plan
from wheelforge.plan.farm import Farm
from wheelforge.wheelhouse.folder import FoundWheel
from wheelforge.wheelhouse.record import Record

Code = Literal[
    "matrix",
    "missing",
    "unmerged",
    "altered",
    "stale",
    "doubled",
    "stray",
    "version",
    "check",
    "test-failed",
    "untested",
    "refused",
]
"""Stable, and in the order of a report."""


@dataclass(frozen=True)
class Problem:
    """One reason not to release, with the wheel and the cells that it concerns."""

    code: Code
    message: str
    wheel: Path | None = None
    cells: tuple[str, ...] = ()
    matrix: str | None = None
    """In a farm, the matrix that it is a problem of."""

    def of_matrix(self, plan: Plan) -> "Problem":
        """Name the problem's matrix, if that is one of a farm."""
        return replace(self, matrix=plan.name) if plan.farm else self

    @property
    def cell_ids(self) -> list[str]:
        """The cells' ids, in a farm as `NAME/ID`."""
        return [f"{self.matrix}/{cell_id}" if self.matrix else cell_id for cell_id in self.cells]

    @property
    def place(self) -> str:
        """What a report puts before the message."""
        cells = ", ".join(self.cell_ids)
        if cells and self.wheel:
            return f"{cells} ({self.wheel})"
        if self.wheel:
            return str(self.wheel)
        return cells or self.matrix or "the release"


@dataclass(frozen=True)
class Verification:
    """What `verify` found in a folder."""

    farm: Farm
    served: Mapping[str, FoundWheel]
    """By `MatrixCell.id`, where exactly one unaltered wheel claims the cell."""
    checks: Sequence[FileResult]
    problems: Sequence[Problem]
    records: Mapping[str, Sequence[Record]] = field(default_factory=dict)
    """The GPU tests of the served wheels, by `MatrixCell.id`."""

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def wheels(self) -> list[Path]:
        """The wheels that would be released, each once."""
        return list(dict.fromkeys(wheel.path for wheel in self.served.values()))


def in_report_order(problems: Iterable[Problem]) -> list[Problem]:
    """Sort problems by their code, in the order of `Code`."""
    codes = get_args(Code)
    return sorted(problems, key=lambda problem: codes.index(problem.code))
