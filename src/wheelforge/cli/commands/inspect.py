"""`wheelforge inspect`: show the device code in a wheel or binary."""

import argparse
import json
import sys
from collections.abc import Sequence

from wheelforge.binary.inventory import Inventory
from wheelforge.check.read import read_inventory
from wheelforge.cli import reading
from wheelforge.indexes.fetch import resolve_inputs
from wheelforge.report import data, markdown, terminal
from wheelforge.support.errors import CheckError, InputError
from wheelforge.support.text import printable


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
    if inventories or output_format == "json":
        reading.print_report(_render(inventories, output_format, arguments.unfold))
    return max(exit_codes)


def _report(error: InputError | CheckError) -> int:
    """Print an error without stopping, and return its exit code."""
    print(printable(str(error)), file=sys.stderr)
    return error.exit_code


def _render(inventories: Sequence[Inventory], output_format: str, everything: bool) -> str:
    if output_format == "json":
        return json.dumps(data.inspect_dict(inventories), indent=2)
    if output_format == "markdown":
        return markdown.render_inspect(inventories, everything=everything)
    if output_format == "html":
        from wheelforge.report import html  # Slow to import.

        return html.render_inspect(inventories, everything=everything)
    color = reading.use_color()
    return "\n\n\n".join(
        terminal.render_inspect(inventory, color=color, everything=everything) for inventory in inventories
    )
