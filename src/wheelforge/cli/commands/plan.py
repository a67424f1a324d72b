"""`wheelforge plan`: validate the matrix and list its cells."""

import argparse

from wheelforge.cli import output
from wheelforge.cli.options import add_matrix_options, selected_farm
from wheelforge.plan.view import plan_document, plan_json


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_options(parser)


def run(arguments: argparse.Namespace) -> int:
    farm = selected_farm(arguments)
    if arguments.json:
        output.print_json(plan_json(farm))
    else:
        output.print_document(plan_document(farm))
    return farm.exit_code
