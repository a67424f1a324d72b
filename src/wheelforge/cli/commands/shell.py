"""`wheelforge shell`: open a shell in a cell's build environment."""

import argparse
import contextlib
import os
from collections.abc import Iterator

from wheelforge.build.engines.engine import Task
from wheelforge.build.environment import matrix_environment
from wheelforge.build.provision import Provision
from wheelforge.build.session import Options, open_session
from wheelforge.cli import output
from wheelforge.cli.options import add_engine_option, add_matrix_file_option, chosen_engine
from wheelforge.cli.progress import Display
from wheelforge.matrix.load import load_plan
from wheelforge.plan.select import select
from wheelforge.platform import can_build_for
from wheelforge.support.errors import BuildError, InputError, UnavailableError

_STDOUT = 1
_STDERR = 2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cell", metavar="CELL", help="a cell's id, or a glob that matches exactly one")
    parser.add_argument(
        "-c", dest="line", metavar="COMMAND", help="run this command instead of an interactive shell"
    )
    add_matrix_file_option(parser)
    add_engine_option(parser)


def run(arguments: argparse.Namespace) -> int:
    plan = load_plan(arguments.matrix)
    cell, *others = select(plan, [arguments.cell], None)
    if others:
        raise InputError(f"{arguments.cell!r} fits more than one cell, such as {cell.id} and {others[0].id}")
    if not can_build_for(cell.platform):
        raise UnavailableError(f"{cell.id} needs an {cell.platform} machine")
    progress = Display(None)
    with open_session(plan, Options(engine=chosen_engine(arguments)), progress.observer) as session:
        workspace = session.workspace(cell)
        session.context(workspace)  # Refuses what the engine cannot honour.
        provision = Provision(workspace, session.lock, session.engine)
        command = ["bash", "--norc", *(["-c", arguments.line] if arguments.line else [])]
        env = {**matrix_environment(cell.build_specs[0]), "PS1": f"({cell.id}) \\w \\$ "}
        task = Task(
            lambda _: command,
            "the shell",
            BuildError,
            env,
            provision.build_venv(),
            building=True,
            interactive=True,
        )
        progress.note(
            "You are in a copy of the project, which is deleted when you exit. Build: python -m build -wn"
        )
        toolchain = provision.toolchain()
        if not arguments.json:
            session.engine.run(workspace, toolchain, task)
            return 0
        result = {"ok": True, "cell": cell.id, "engine": session.engine.name, "message": None}
        try:
            with _child_output_on_stderr():
                session.engine.run(workspace, toolchain, task)
        except BuildError as error:
            output.print_json({**result, "ok": False, "message": str(error)})
            raise
    output.print_json(result)
    return 0


@contextlib.contextmanager
def _child_output_on_stderr() -> Iterator[None]:
    """Keep standard output for the JSON. A child inherits file descriptors, and not `sys.stdout`."""
    saved = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        yield
    finally:
        os.dup2(saved, _STDOUT)
        os.close(saved)
