"""The release gate's result, as terminal text, Markdown and data."""

from collections.abc import Mapping, Sequence
from textwrap import indent

from wheelforge.release.verify.gate import Verification
from wheelforge.release.verify.problem import Problem
from wheelforge.report import markdown, terminal
from wheelforge.report.farm import failures_field, matrix_field
from wheelforge.report.tables import Table
from wheelforge.support.text import count, printable
from wheelforge.wheelhouse.record import Record

Records = Mapping[str, Sequence[Record]]


def verification_text(verification: Verification, records: Records) -> str:
    table = terminal.render_table(_table(verification, records), indent="  ")
    blocks = [table, *map(_problem, verification.problems), _conclusion(verification)]
    return printable("\n\n".join(blocks))


def verification_markdown(verification: Verification, records: Records) -> str:
    blocks = [f"## Release gate: {_conclusion(verification)}"]
    for problem in verification.problems:
        blocks.append(markdown.fenced(_problem(problem)))
    table = _table(verification, records)
    escaped_rows = []
    for row in table.rows:
        escaped_rows.append(tuple(map(_escape_for_table, row)))
    blocks.append(markdown.render_table(Table(table.header, tuple(escaped_rows))))
    if verification.checks:
        blocks.append(markdown.render_check(verification.checks))
    return "\n\n".join(blocks)


def _escape_for_table(text: str) -> str:
    return markdown.code(text).replace("|", "\\|")


def _table(verification: Verification, records: Records) -> Table:
    rows = []
    failed = {matrix.name for matrix in verification.farm.failed}
    for cell in verification.farm.cells:
        codes = [problem.code for problem in verification.problems if cell.id in problem.cell_ids]
        if cell.plan.name in failed:
            codes.append("matrix")
        state = ", ".join(dict.fromkeys(codes)) or "ok"
        passed_on = {record.gpu for record in records.get(cell.id, ()) if record.passed}
        wheel = verification.served.get(cell.id)
        rows.append((cell.id, state, ", ".join(sorted(passed_on)) or "-", wheel.path.name if wheel else "-"))
    return Table(("cell", "state", "tested on", "wheel"), tuple(rows))


def _problem(problem: Problem) -> str:
    return f"error[{problem.code}] {problem.place}\n{indent(problem.message, '  ')}"


def _conclusion(verification: Verification) -> str:
    if verification.ok:
        wheels = count(len(verification.wheels), "wheel")
        text = f"verified: {wheels} for {count(len(verification.farm.cells), 'cell')}"
        chosen = len(verification.farm.cells_by_plan())
        in_folder = len(verification.farm.plans[0].farm)
        if chosen < in_folder:
            text += f", of {chosen} of {in_folder} matrices. The wheels of the others are not checked"
        return text
    return f"not fit for release: {count(len(verification.problems), 'problem')}"


def verification_dict(verification: Verification, records: Records) -> dict[str, object]:
    cells = []
    for cell in verification.farm.cells:
        wheel = verification.served.get(cell.id)
        cells.append(
            {
                **matrix_field(cell.plan),
                "id": cell.cell.id,
                "wheel": str(wheel.path) if wheel else None,
                "sha256": wheel.valid_manifest().sha256 if wheel else None,
                "tests": [record.model_dump(mode="json") for record in records.get(cell.id, ())],
            }
        )
    problems = list(map(_problem_dict, verification.problems))
    failures = failures_field(verification.farm)
    return {"schema": 1, "ok": verification.ok, "cells": cells, "problems": problems, **failures}


def _problem_dict(problem: Problem) -> dict[str, object]:
    return {
        **({"matrix": problem.matrix} if problem.matrix else {}),
        "code": problem.code,
        "cells": problem.cells,
        "wheel": problem.wheel and str(problem.wheel),
        "message": problem.message,
    }
