"""The results of a build, for people and for programs."""

from collections.abc import Sequence
from typing import Any

from wheelforge.build.pipeline import CellResult
from wheelforge.plan.cell import Plan
from wheelforge.plan.farm import Farm, qualified
from wheelforge.report import data, terminal
from wheelforge.report.farm import failures_field, matrix_field
from wheelforge.report.profile import profile_dict
from wheelforge.report.tables import Table
from wheelforge.support.text import format_size

Results = Sequence[tuple[Plan, CellResult]]


def build_dict(farm: Farm, results: Results, engine: str | None, exit_code: int) -> dict[str, Any]:
    cells = [matrix_field(plan) | _cell_dict(result) for plan, result in results]
    return {"schema": 1, "ok": exit_code == 0, "engine": engine, "cells": cells, **failures_field(farm)}


def _cell_dict(result: CellResult) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": result.cell.id,
        "status": result.status,
        "exit_code": result.exit_code,
        "message": result.message or None,
        "stale": result.stale,
        "wheel": result.wheel and str(result.wheel),
        "log": result.log and str(result.log),
        "seconds": round(result.seconds, 1),
        "compiler_steps": {"reused": result.steps["reused"], "compiled": result.steps["compiled"]},
        "check": None if result.check is None else data.file_dict(result.check),
    }
    if part := result.part:
        fields["part"] = {
            "number": part.part.number,
            "count": part.part.count,
            "files": part.files,
            "compiled": part.compiled,
            "in_every_part": part.in_every_part,
        }
    if result.profile:
        fields["profile"] = profile_dict(result.profile)
    return fields


def summary_table(farm: Farm, results: Results) -> Table:
    rows = [_row(plan, result) for plan, result in results]
    for failed in farm.failed:
        rows.append((f"{failed.name}/*", "failed", "", "", "", _first_clause(str(failed.error))))
    return Table(("cell", "result", "time", "from cache", "size", "wheel"), tuple(rows))


def _row(plan: Plan, result: CellResult) -> tuple[str, ...]:
    reused = result.steps["reused"]
    total = reused + result.steps["compiled"]
    from_cache = f"{reused}/{total}" if total else ""
    if result.wheel:
        size = format_size(result.wheel.stat().st_size)
        wheel_or_reason = result.wheel.name
    else:
        size = ""
        wheel_or_reason = _first_clause(result.message)
    cell_id = qualified(plan, result.cell.id)
    return (cell_id, result.status, f"{result.seconds:.0f} s", from_cache, size, wheel_or_reason)


def _first_clause(message: str) -> str:
    first_line = message.partition("\n")[0]
    return first_line.partition(";")[0].rstrip(":")


def details(plan: Plan, result: CellResult) -> str:
    """What went wrong, or what the check warns of. Empty if there is nothing to say."""
    parts = []
    if result.status == "failed":
        parts.append(f"error: {qualified(plan, result.cell.id)}: {result.message}")
    if result.check is not None and result.check.findings:
        parts.append(terminal.render_check(result.check))
    if result.status == "failed" and result.log:
        parts.append(f"log: {result.log}")
    return "\n".join(parts)
