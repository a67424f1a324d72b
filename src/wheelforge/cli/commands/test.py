"""`wheelforge test`: the matrix's test, on finished wheels and this machine's GPU."""

import argparse
import functools
import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wheelforge.cli import actions
from wheelforge.cli.farm import selected_farm
from wheelforge.cli.options import add_matrix_options
from wheelforge.cuda import driver
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.farm import Farm, qualified
from wheelforge.release.gpu_test import GpuTestResult, Machine, run_gpu_tests, this_machine
from wheelforge.release.owners import WheelsByMatrix
from wheelforge.report import github
from wheelforge.report.farm import failures_field, failures_line, matrix_field
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.text import printable

_Results = Sequence[tuple[Plan, GpuTestResult]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the wheels, with their manifests")
    add_matrix_options(parser)
    parser.add_argument(
        "--python",
        metavar="PATH",
        action="append",
        default=[],
        help="an interpreter to test with; may be repeated (default: this one, and python3.N on the PATH)",
    )
    parser.add_argument(
        "--system-site-packages",
        action="store_true",
        help="let the test use the interpreter's own packages, such as an installed torch",
    )


def run(arguments: argparse.Namespace) -> int:
    farm = selected_farm(arguments)
    if farm.failed and not farm.cells:
        raise InputError(f"there is no cell to test; {failures_line(farm)}")
    all_cells = [chosen.cell for chosen in farm.cells]
    machine = this_machine(driver.query(), all_cells, arguments.python, arguments.system_site_packages)
    wheels = WheelsByMatrix(arguments.folder, farm)
    for wheel in wheels.unowned:
        _note(f"warning: {wheel.path} is of no matrix of this farm, and is not tested")
    results = []
    for plan, cells in farm.cells_by_plan():
        starting = functools.partial(_note_start, plan)
        for result in run_gpu_tests(wheels.of(plan.name), plan, cells, machine, starting):
            results.append((plan, result))
            _show_log(qualified(plan, result.cell.id), result)
    exit_code = max(farm.exit_code, *(result.exit_code for _, result in results))
    all_skipped = all(result.status == "skipped" for _, result in results)
    text = _text(machine, results)
    ok = not exit_code and not all_skipped
    print(json.dumps(_as_json(farm, machine, results, ok), indent=2) if arguments.json else text)
    actions.write_summary("\n".join(f"    {line}" for line in text.splitlines()))
    if all_skipped:
        raise UnavailableError("no cell could be tested on this machine, so nothing was recorded")
    return exit_code


def _note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def _note_start(plan: Plan, cell: Cell) -> None:
    _note(f"{qualified(plan, cell.id)}: testing")


def _show_log(cell_id: str, result: GpuTestResult) -> None:
    if actions.in_actions() and result.log:
        print(github.group(f"{cell_id}: {result.status}", result.log), file=sys.stderr)
    elif result.exit_code:
        _note("\n".join(f"  {line}" for line in result.log))
    if result.exit_code:
        actions.annotate("error", f"{cell_id}: {result.detail}")


def _text(machine: Machine, results: _Results) -> str:
    device = machine.driver.devices[0]
    lines = [f"{device.name} ({machine.gpu}), driver {machine.driver.version or 'unknown'}", ""]
    by_id = {qualified(plan, result.cell.id): result for plan, result in results}
    width = max(map(len, by_id))
    for cell_id, result in by_id.items():
        lines.append(f"  {cell_id:<{width}}   {result.status:<7}   {result.detail}".rstrip())
    statuses = Counter(result.status for _, result in results)
    totals = ", ".join(f"{number} {status}" for status, number in statuses.items())
    return printable("\n".join([*lines, "", totals]))


def _as_json(farm: Farm, machine: Machine, results: _Results, ok: bool) -> dict[str, object]:
    return {
        "schema": 1,
        "ok": ok,
        "gpu": str(machine.gpu),
        "driver": machine.driver.version,
        "cells": [{**matrix_field(plan), **_cell_json(result)} for plan, result in results],
        **failures_field(farm),
    }


def _cell_json(result: GpuTestResult) -> dict[str, object]:
    return {
        "id": result.cell.id,
        "status": result.status,
        "detail": result.detail,
        "wheel": result.wheel and str(result.wheel),
        "record": result.record and str(result.record),
    }
