"""The plan of a farm, for people and as JSON."""

from collections.abc import Iterable, Sequence
from typing import Any

from wheelforge.cuda import Target
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.farm import Farm
from wheelforge.report import terminal
from wheelforge.report.farm import failures_field, failures_line, matrices, matrix_field
from wheelforge.report.plan import plan_json, plan_text
from wheelforge.report.tables import Table
from wheelforge.support.text import count


def farm_json(farm: Farm) -> dict[str, Any]:
    if farm.folder is None:
        return plan_json(farm.plans[0], [chosen.cell for chosen in farm.cells])
    chosen = {plan.name: cells for plan, cells in farm.cells_by_plan()}
    data: dict[str, Any] = {"schema": 1, "cells": [], "bundles": [], "left_out": [], "warnings": []}
    for plan in farm.plans:
        part = plan_json(plan, chosen.get(plan.name, ()))
        for key in ("cells", "bundles", "left_out"):
            data[key] += [matrix_field(plan) | entry for entry in part[key]]
        data["warnings"] += part["warnings"]
    not_built = [{"file": str(file), "reason": reason} for file, reason in farm.not_built]
    return data | failures_field(farm) | {"not_built": not_built}


def farm_text(farm: Farm) -> str:
    """A row for each matrix. Where all chosen cells are of one, they are shown in full."""
    if farm.folder is None:
        return plan_text(farm.plans[0], [chosen.cell for chosen in farm.cells])
    chosen = farm.cells_by_plan()
    blocks = []
    if chosen:
        blocks.append(terminal.render_table(_table(chosen)))
    if len(chosen) == 1:
        blocks.append(plan_text(*chosen[0]))
    lines = [f"not built: {file.name} ({reason})" for file, reason in farm.not_built]
    if len(chosen) != 1:
        lines.append(_total(farm, chosen))
    if farm.failed:
        lines.append(failures_line(farm))
    if lines:
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _table(chosen: Sequence[tuple[Plan, Sequence[Cell]]]) -> Table:
    rows = []
    for plan, cells in chosen:
        targets: list[Target] = []
        for cell in cells:
            targets += cell.targets
        rows.append(
            (
                plan.name,
                str(len(cells)),
                _distinct(cell.cuda_version for cell in cells),
                _distinct(cell.torch for cell in cells if cell.torch),
                _distinct(cell.python for cell in cells),
                _distinct(cell.platform for cell in cells),
                _distinct(sorted(targets)),
            )
        )
    return Table(("matrix", "cells", "cuda", "torch", "python", "platform", "targets"), tuple(rows))


def _distinct(values: Iterable[object]) -> str:
    return " ".join(map(str, dict.fromkeys(values))) or "-"


def _total(farm: Farm, chosen: Sequence[tuple[Plan, Sequence[Cell]]]) -> str:
    planned = sum(len(plan.cells) for plan in farm.plans)
    text = count(planned, "cell")
    if len(farm.cells) < planned:
        text = f"{len(farm.cells):,} of {text}"
    text += f" in {matrices(len(chosen))}"
    if left_out := sum(len(plan.left_out) for plan, _ in chosen):
        text += f", and {left_out:,} left out"
    return f"{text}. --only 'NAME/*' shows a matrix in full" if chosen else text
