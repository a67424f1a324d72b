"""`wheelforge lock`: resolve toolchains and build requirements, and write the lock file."""

import argparse

from wheelforge.build.farm import on_its_own
from wheelforge.build.provision import Provision
from wheelforge.build.remote_cache import pin_sccache
from wheelforge.build.session import Options, open_session
from wheelforge.build.view import lock_document, lock_json
from wheelforge.cli import output
from wheelforge.cli.farm import report_failure, selected_farm
from wheelforge.cli.options import add_engine_option, add_matrix_file_option, chosen_engine
from wheelforge.cli.progress import Display, display
from wheelforge.plan.cell import Plan
from wheelforge.plan.farm import FailedMatrix, qualified
from wheelforge.support.errors import WheelforgeError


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
    options = Options(engine=chosen_engine(arguments), lock="refresh")
    locked = []
    failures = []
    with display() as progress:

        def on_failure(plan: Plan, error: WheelforgeError) -> None:
            failures.append(FailedMatrix(plan.name, error))
            report_failure(failures[-1], progress.note)

        for plan, _ in farm.cells_by_plan():
            with on_its_own(plan, on_failure):
                _lock(plan, options, progress)
                locked.append(plan)
    farm = farm.with_failures(failures)
    if arguments.json:
        output.print_json(lock_json(farm, locked))
    else:
        output.print_document(lock_document(farm, locked))
    return farm.exit_code


def _lock(plan: Plan, options: Options, progress: Display) -> None:
    with open_session(plan, options, progress.observer_for(plan)) as session:
        for cell in plan.cells:
            Provision(session.workspace(cell), session.lock, session.engine).pin()
            progress.done(qualified(plan, cell.id), "pinned")
        pin_sccache(session)
        session.lock.save()
