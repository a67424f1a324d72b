"""`wheelforge diff`: what a release loses or gains against another."""

import argparse
import json

from wheelforge.check.options import parse_gpu_option
from wheelforge.cli import actions, reading
from wheelforge.indexes.fetch import resolve_inputs
from wheelforge.release.diff.compare import Accepted, diff_files
from wheelforge.release.diff.match_files import match_files
from wheelforge.report import markdown
from wheelforge.report.diff import diff_dict, diff_text
from wheelforge.support.errors import CheckError
from wheelforge.support.text import printable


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
    diffs = []
    dropped = []
    for old, replacements in match_files(old_files, new_files).items():
        if not replacements:
            dropped.append(old)
        for new in replacements:
            diffs.append(diff_files(old, new, accepted))
    ok = not dropped and all(diff.ok for diff in diffs)
    blocks = list(map(diff_text, diffs))
    for old in dropped:
        blocks.append(printable(f"error[file-lost] nothing takes the place of {old.name}"))
    text = "\n\n".join(blocks)
    data = {"schema": 1, "ok": ok, "files": list(map(diff_dict, diffs)), "dropped": list(map(str, dropped))}
    print(json.dumps(data, indent=2) if arguments.json else text)
    actions.write_summary(markdown.fenced(text))
    if not ok:
        actions.annotate("error", "coverage is lost: the step's summary says where")
    return 0 if ok else CheckError.exit_code
