"""`wheelforge shell`: open a shell in a cell's build environment."""

import argparse
import contextlib
import os
from collections.abc import Iterator

from wheelforge.build.shell import open_shell
from wheelforge.cli import output
from wheelforge.cli.options import add_engine_option, add_matrix_file_option, chosen_engine
from wheelforge.cli.progress import Display
from wheelforge.matrix.load import load_plan
from wheelforge.support.errors import BuildError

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
    observer = Display(None).observer_for(plan)
    with open_shell(plan, arguments.cell, arguments.line, chosen_engine(arguments), observer) as shell:
        if not arguments.json:
            shell.run()
            return 0
        result = {"ok": True, "cell": shell.cell.id, "engine": shell.engine, "message": None}
        try:
            with _child_output_on_stderr():
                shell.run()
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
