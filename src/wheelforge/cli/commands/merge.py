"""`wheelforge merge`: make and test bundles of the wheels that several jobs built."""

import argparse
import json
from pathlib import Path

from wheelforge.cli import actions
from wheelforge.cli.engine_option import add_engine_option, chosen_engine
from wheelforge.cli.farm import selected_farm
from wheelforge.cli.options import add_matrix_options
from wheelforge.cli.progress import display
from wheelforge.release.merge import merge_folder
from wheelforge.report.farm import failures_field, matrix_field
from wheelforge.support.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="the gathered output folders of `wheelforge build`"
    )
    add_matrix_options(parser)
    add_engine_option(parser)
    parser.add_argument(
        "--no-test",
        action="store_true",
        help="leave the merged wheels for `wheelforge test` or a later merge",
    )


def run(arguments: argparse.Namespace) -> int:
    farm = selected_farm(arguments)
    engine = None if arguments.no_test else chosen_engine(arguments)
    with display() as progress:
        results = merge_folder(arguments.folder, farm, engine, progress.observer_for)
    exit_code = max([farm.exit_code, *(result.error.exit_code for result in results if result.error)])
    lines = []
    entries = []
    for result in results:
        message = str(result.error) if result.error else None
        wheel = str(result.wheel) if result.wheel else None
        entry = {"id": result.bundle.id, "wheel": wheel, "message": message, "tested": result.is_tested}
        entries.append(matrix_field(result.plan) | entry)
        lines.append(f"error: {result.id}: {message}" if message else f"{result.id}: {wheel}")
        if message:
            actions.annotate("error", lines[-1])
        elif not result.is_tested:
            lines[-1] += " (not yet tested as merged)"
    if arguments.json:
        data = {"schema": 1, "ok": exit_code == 0, "bundles": entries}
        print(json.dumps(data | failures_field(farm), indent=2))
    else:
        print(printable("\n".join(lines) or "no cell is part of a bundle, so there is nothing to merge"))
    return exit_code
