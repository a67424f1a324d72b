"""`wheelforge lock`: resolve toolchains and build requirements, and write the lock file."""

import argparse
import functools

from wheelforge.build.farm import lock_farm
from wheelforge.build.view import lock_document, lock_json
from wheelforge.cli import output
from wheelforge.cli.options import (
    add_engine_option,
    add_matrix_file_option,
    chosen_engine,
    report_failure,
    selected_farm,
)
from wheelforge.cli.progress import display
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.farm import qualified


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(only=[], shard=None)
    add_matrix_file_option(parser, takes_farm=True)
    parser.add_argument(
        "--only",
        action="append",
        metavar="GLOB",
        help="in a farm, only the matrices that have such a cell, as in 'NAME/*'; each is locked whole",
    )
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> int:
    farm = selected_farm(arguments)
    with display() as progress:

        def on_pinned(plan: Plan, cell: Cell) -> None:
            progress.done(qualified(plan, cell.id), "pinned")

        on_failure = functools.partial(report_failure, note=progress.note)
        farm, locked = lock_farm(farm, chosen_engine(arguments), progress.observer_for, on_pinned, on_failure)
    if arguments.json:
        output.print_json(lock_json(farm, locked))
    else:
        output.print_document(lock_document(farm, locked))
    return farm.exit_code
