"""`wheelforge diff`: what a release loses or gains against another."""

import argparse

from wheelforge.check.options import parse_gpu_option
from wheelforge.cli import output, reading
from wheelforge.indexes.fetch import resolve_inputs
from wheelforge.release.diff.compare import Accepted, diff_releases
from wheelforge.release.diff.view import diff_document, diff_json
from wheelforge.support.errors import CheckError


def configure(parser: argparse.ArgumentParser) -> None:
    for side in ("old", "new"):
        parser.add_argument(
            side, metavar=side.upper(), help="a wheel, binary, folder or requirement (pkg==1.0)"
        )
    parser.add_argument(
        "--allow-gpu", metavar="LIST", action="append", help="GPUs that are dropped on purpose"
    )
    parser.add_argument(
        "--allow-kernel",
        metavar="GLOB",
        action="append",
        default=[],
        help="kernels that are removed on purpose",
    )
    parser.add_argument("--allow-jit", action="store_true", help="accept a fallback from machine code to PTX")
    parser.add_argument(
        "--allow-build",
        metavar="GLOB",
        action="append",
        default=[],
        help="builds of a bundle that are dropped on purpose, such as cu126",
    )
    reading.add_wheel_options(parser)


def run(arguments: argparse.Namespace) -> int:
    gpus = frozenset(parse_gpu_option(arguments.allow_gpu))
    accepted = Accepted(
        gpus, tuple(arguments.allow_kernel), arguments.allow_jit, tuple(arguments.allow_build)
    )
    wanted = reading.wanted_wheels(arguments)
    old_files = resolve_inputs([arguments.old], wanted)
    new_files = resolve_inputs([arguments.new], wanted)
    release = diff_releases(old_files, new_files, accepted)
    document = diff_document(release)
    if arguments.json:
        output.print_json(diff_json(release))
    else:
        output.print_document(document)
    output.write_summary(document)
    if not release.ok:
        output.annotate("error", "coverage is lost: the step's summary says where")
    return 0 if release.ok else CheckError.exit_code
