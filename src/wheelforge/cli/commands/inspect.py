"""`wheelforge inspect`: show the device code in a wheel or binary."""

import argparse
from functools import partial

from wheelforge.check.read import read_inventory
from wheelforge.check.views.as_json import inspect_json
from wheelforge.check.views.inventory import inspect_document
from wheelforge.cli import output, reading
from wheelforge.indexes.fetch import resolve_inputs
from wheelforge.support.errors import CheckError, InputError


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_reading_options(parser)


def run(arguments: argparse.Namespace) -> int:
    output_format = reading.chosen_format(arguments)
    inventories = []
    exit_codes = [0]
    for path in resolve_inputs(arguments.files, reading.wanted_wheels(arguments)):
        try:
            inventory, disagreements = read_inventory(
                path, arguments.reader, reading.find_cuobjdump, with_code_sizes=True
            )
        except InputError as error:
            exit_codes.append(_report(error))
            continue
        inventories.append(inventory)
        if any(binary.problems for binary in inventory.binaries):
            damaged = InputError(f"{path}: it is damaged, so the listing may be incomplete")
            exit_codes.append(_report(damaged))
        for disagreement in disagreements:
            exit_codes.append(_report(CheckError(f"{path}: the readers disagree: {disagreement}")))
    if output_format == "json":
        output.print_json(inspect_json(inventories))
    elif inventories:
        reading.print_report(arguments, partial(inspect_document, inventories))
    return max(exit_codes)


def _report(error: InputError | CheckError) -> int:
    """Print an error without stopping, and return its exit code."""
    output.note(str(error))
    return error.exit_code
