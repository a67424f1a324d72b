"""`wheelforge merge`: make and test bundles of the wheels that several jobs built."""

import argparse
from pathlib import Path

from wheelforge.cli import output
from wheelforge.cli.options import add_engine_option, add_matrix_options, chosen_engine, selected_farm
from wheelforge.cli.progress import display
from wheelforge.release.merge import merge_folder
from wheelforge.release.view import merge_document, merge_json, merge_line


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
    for result in results:
        if result.error:
            output.annotate("error", merge_line(result))
    if arguments.json:
        output.print_json(merge_json(farm, results, exit_code == 0))
    else:
        output.print_document(merge_document(results))
    return exit_code
