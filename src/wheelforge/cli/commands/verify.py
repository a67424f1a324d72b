"""`wheelforge verify`: the release gate."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from wheelforge.check.options import parse_gpu_option
from wheelforge.cli import output
from wheelforge.cli.farm import select_and_report, whole_farm
from wheelforge.cli.options import add_matrix_options
from wheelforge.plan.farm_select import select_in_farm
from wheelforge.release.verify import destinations
from wheelforge.release.verify.gate import tag_problems, verify
from wheelforge.release.verify.problem import Problem
from wheelforge.release.verify.tested import record_problems, records_by_cell
from wheelforge.release.verify.view import step_summary, verify_document, verify_json
from wheelforge.support.errors import CheckError, InputError
from wheelforge.wheelhouse.folder import files_under


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the wheels, with their manifests")
    add_matrix_options(parser)
    parser.add_argument(
        "--require-test",
        metavar="GLOB",
        nargs="?",
        const="*",
        action="append",
        default=[],
        help="require a passed GPU test for every cell, or for those whose id matches",
    )
    parser.add_argument(
        "--require-gpu",
        metavar="LIST",
        action="append",
        help="require a passed test on each of these GPUs, for the cells that promise it",
    )
    parser.add_argument("--tag", help="the release's tag, which must name the wheels' version")
    parser.add_argument(
        "--for",
        dest="destination",
        choices=("github", "pypi"),
        help="also check the upload rules of this destination",
    )
    parser.add_argument("--pypi-index", metavar="URL", help="the simple index to query instead of PyPI's")
    parser.add_argument(
        "--file-limit", metavar="MIB", type=int, help="the project's file size limit on PyPI (default: 100)"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.destination != "pypi" and (arguments.pypi_index or arguments.file_limit):
        raise InputError("--pypi-index and --file-limit have no effect without --for pypi")
    whole = whole_farm(arguments.matrix)
    farm = select_and_report(whole, arguments)
    must_be_tested: set[str] = set()
    for pattern in arguments.require_test:
        must_be_tested.update(cell.id for cell in select_in_farm(whole, [pattern]).cells)
    gpus = parse_gpu_option(arguments.require_gpu)
    result = verify(arguments.folder, farm)
    records = records_by_cell(arguments.folder, result)
    result = result.with_problems(
        [
            *record_problems(result, records, must_be_tested, gpus),
            *_release_problems(arguments, result.wheels),
        ]
    )
    document = verify_document(result, records)
    if arguments.json:
        output.print_json(verify_json(result, records))
    else:
        output.print_document(document)
    if output.in_actions():
        output.write_summary(step_summary(result, records))
        releasable = list(map(str, result.wheels)) if result.ok else []
        output.write_outputs({"wheels": json.dumps(releasable)})
        output.annotate_notices(document)
    return 0 if result.ok else max(CheckError.exit_code, result.farm.exit_code)


def _release_problems(arguments: argparse.Namespace, wheels: list[Path]) -> Iterator[Problem]:
    if arguments.tag is not None:
        yield from tag_problems(wheels, arguments.tag)
    if arguments.destination == "github":
        yield from destinations.github_refusals(wheels, len(files_under(arguments.folder, ".json")))
    elif arguments.destination == "pypi":
        limit = arguments.file_limit * 2**20 if arguments.file_limit else destinations.PYPI_FILE_LIMIT
        yield from destinations.pypi_refusals(wheels, arguments.pypi_index or destinations.PYPI_INDEX, limit)
