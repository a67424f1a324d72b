"""Loading the matrix or farm that -m names, and printing its warnings and errors."""

import argparse
from collections.abc import Callable
from pathlib import Path

from wheelforge.cli import output
from wheelforge.plan.farm import FailedMatrix, Farm
from wheelforge.plan.select import select
from wheelforge.support.text import listed


def selected_farm(arguments: argparse.Namespace) -> Farm:
    """Load what -m names, with the cells that --only and --shard choose."""
    return select_and_report(whole_farm(arguments.matrix), arguments)


def whole_farm(path: Path | None) -> Farm:
    """Load a matrix or a farm with all its cells, and warn of YAML files there that go unused."""
    from wheelforge.matrix import farm as folders  # pydantic is slow to import, and --help does not need it.

    farm = folders.load_farm(path)
    for file, reason in farm.not_built:
        if reason == folders.NO_MATRIX:
            output.note(f"warning: {file} is skipped: it has no key of a matrix, such as `cuda` or `extends`")
    if path is not None and path.is_dir() and farm.folder is None:
        own = farm.plans[0].path
        if others := [file.name for file in folders.sort_files(path)[0] if file != own]:
            output.note(f"warning: {path} has a {own.name}, so it is no farm. Not used: {listed(others, 3)}")
    return farm


def select_and_report(whole: Farm, arguments: argparse.Namespace) -> Farm:
    """Apply --only and --shard, and print the warnings and errors of the matrices that they concern."""
    if whole.folder is None:  # Its warnings come first, since one may be why --only matches nothing.
        for warning in whole.plans[0].warnings:
            output.note(f"warning: {warning}")
    farm = select(whole, arguments.only, arguments.shard)
    if farm.folder is not None:
        for plan, _ in farm.cells_by_plan():
            for warning in plan.warnings:
                output.note(f"warning: {warning}")
    for failed in farm.failed:
        report_failure(failed)
    return farm


def report_failure(failed: FailedMatrix, note: Callable[[str], None] = output.note) -> None:
    """Print and annotate the error of a matrix that failed as a whole."""
    note(f"error: {failed.name}: {failed.error}\n")
    output.annotate_error(failed.error)
