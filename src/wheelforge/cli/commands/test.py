"""`wheelforge test`: the matrix's test, on finished wheels and this machine's GPU."""

import argparse
import functools
import sys
from pathlib import Path

from wheelforge.cli import output
from wheelforge.cli.options import add_matrix_options, selected_farm
from wheelforge.cuda import driver
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.farm import qualified
from wheelforge.plan.view import failures_line
from wheelforge.release.gathered import GatheredWheels
from wheelforge.release.gpu_test import GpuTestResult, run_gpu_tests, this_machine
from wheelforge.release.view import gpu_test_document, gpu_test_json
from wheelforge.report import github
from wheelforge.support.errors import InputError, UnavailableError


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
    wheels = GatheredWheels(arguments.folder, farm)
    for wheel in wheels.unowned:
        output.note(f"warning: {wheel.path} is of no matrix of this farm, and is not tested")
    results = []
    for plan, cells in farm.cells_by_plan():
        starting = functools.partial(_note_start, plan)
        for result in run_gpu_tests(wheels.of(plan.name), plan, cells, machine, starting):
            results.append((plan, result))
            _show_log(qualified(plan, result.cell.id), result)
    exit_code = max(farm.exit_code, *(result.exit_code for _, result in results))
    all_skipped = all(result.status == "skipped" for _, result in results)
    document = gpu_test_document(machine, results)
    if arguments.json:
        output.print_json(gpu_test_json(farm, machine, results, ok=not exit_code and not all_skipped))
    else:
        output.print_document(document)
    output.write_summary(document)
    if all_skipped:
        raise UnavailableError("no cell could be tested on this machine, so nothing was recorded")
    return exit_code


def _note_start(plan: Plan, cell: Cell) -> None:
    output.note(f"{qualified(plan, cell.id)}: testing")


def _show_log(cell_id: str, result: GpuTestResult) -> None:
    if output.in_actions() and result.log:
        print(github.group(f"{cell_id}: {result.status}", result.log), file=sys.stderr)
    elif result.exit_code:
        output.note("\n".join(f"  {line}" for line in result.log))
    if result.exit_code:
        output.annotate("error", f"{cell_id}: {result.detail}")
