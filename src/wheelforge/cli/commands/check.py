"""`wheelforge check`: prove that each kernel is there for each target or GPU."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelforge.api import load_defaults
from wheelforge.binary.inventory import Inventory
from wheelforge.check.contents import FileContents, Reader
from wheelforge.check.judge import judge
from wheelforge.check.options import Defaults, parse_question
from wheelforge.check.read import read_contents, read_contents_cached
from wheelforge.check.result import FileResult, Finding
from wheelforge.check.views.verdicts import check_document
from wheelforge.cli import output, reading
from wheelforge.cli.meter import reading_meter
from wheelforge.indexes.fetch import resolve_inputs
from wheelforge.plan.question import Question
from wheelforge.support.errors import CheckError, InputError

Accept = Callable[[FileResult], FileResult]
"""Marks the errors that a baseline already has as accepted, so that they do not fail the check."""


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_reading_options(parser, needs_files=False)
    parser.add_argument(
        "--env",
        metavar="PATH",
        help="in place of FILE: each distribution of a virtual or conda environment, or of an interpreter",
    )
    parser.add_argument(
        "-r",
        "--requirement",
        action="append",
        type=Path,
        metavar="FILE",
        help="in place of FILE: the wheels that a requirements file or pylock.toml would install",
    )
    parser.add_argument(
        "--sm",
        action="append",
        metavar="LIST",
        help="targets that each kernel must have, such as 80,90a,120+ptx",
    )
    parser.add_argument(
        "--gpu",
        action="append",
        metavar="LIST",
        help="GPUs on which each kernel must run, such as 8.9,H100 or local "
        "(default: those that the file's machine code names)",
    )
    parser.add_argument("--driver", metavar="N", help="the oldest driver that must work, such as 535")
    parser.add_argument(
        "--allow-jit", action="store_true", help="pass kernels that run only by compiling PTX"
    )
    parser.add_argument(
        "--allow-specialized",
        action="store_true",
        help="judge a GPU by the common code alone, without what is built for one or two other generations",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="fail on probable stubs; with --env and -r, also on PTX alone and on specialised code",
    )
    parser.add_argument(
        "-m",
        "--matrix",
        type=Path,
        metavar="FILE",
        help="take targets, GPUs and policy from the wheel's cell",
    )
    parser.add_argument(
        "--cell", metavar="ID", help="with -m: the cell, if it cannot be inferred from the wheel"
    )
    parser.add_argument(
        "--policy", type=Path, metavar="FILE", help="take GPUs, stand-ins and `check` from a YAML file"
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="REPORT", help="do not fail on what this earlier JSON report has"
    )


def run(arguments: argparse.Namespace) -> int:
    output_format = reading.chosen_format(arguments)
    _refuse_conflicts(arguments)
    defaults = load_defaults(arguments.matrix, arguments.cell, arguments.policy)
    asked = parse_question(
        sm=arguments.sm,
        gpus=arguments.gpu,
        driver=arguments.driver,
        allow_jit=arguments.allow_jit,
        allow_specialized=arguments.allow_specialized,
        strict=arguments.strict,
    )
    accept = _load_baseline(arguments.baseline)
    if arguments.files:
        return _check_files(arguments, asked, defaults, accept, output_format)
    return _check_environment(arguments, asked, defaults, accept, output_format)


def _refuse_conflicts(arguments: argparse.Namespace) -> None:
    given = [arguments.files, arguments.env, arguments.requirement]
    if sum(each is not None for each in given) != 1:
        raise InputError("say what to check, in one of three ways: FILE…, --env PATH or -r FILE")
    if arguments.env is not None and (arguments.platform or arguments.python_version):
        raise InputError("--platform and --python-version pick wheels, and --env reads what is installed")
    if not arguments.files and (arguments.matrix or arguments.reader != "native"):
        raise InputError("-m and --reader are for files. With --env and -r, state your rules in --policy")


def _check_environment(
    arguments: argparse.Namespace, asked: Question, defaults: Defaults, accept: Accept, output_format: str
) -> int:
    # A check of files does without these.
    from wheelforge.check.environment.check import check_distributions
    from wheelforge.check.environment.find import find_installed, find_required
    from wheelforge.check.views.environment import environment_document, environment_json

    if arguments.requirement:
        environment = find_required(arguments.requirement, reading.wanted_wheels(arguments))
    else:
        environment = find_installed(arguments.env)
    with reading_meter() as meter:
        result = check_distributions(environment, asked, defaults.policy_file, meter)
    result = replace(result, files=tuple(map(accept, result.files)))

    if output_format == "json":
        output.print_json(environment_json(result))
    else:
        reading.print_report(arguments, partial(environment_document, result))
    if output.in_actions():
        output.write_summary(environment_document(result))
        failed = [file for file in result.files if not file.ok]
        output.annotate_notices(check_document(failed, everything=True))
    return 0 if result.ok else CheckError.exit_code


def _check_files(
    arguments: argparse.Namespace, asked: Question, defaults: Defaults, accept: Accept, output_format: str
) -> int:
    results = []
    unreadable = []
    for path in resolve_inputs(arguments.files, reading.wanted_wheels(arguments)):
        try:
            contents = _read_file(path, arguments.reader)
            result = judge(contents, asked.with_defaults(defaults.question_for(contents)))
            results.append(accept(result))
        except InputError as error:
            # One bad file does not hide what the others would show.
            output.note(str(error))
            unreadable.append(_unreadable_result(path, error))
    reported = results + unreadable
    if output_format == "json":
        from wheelforge.check.views.as_json import check_json  # Text does without it.

        output.print_json(check_json(reported))
    elif results or output_format != "text":
        reading.print_report(arguments, partial(check_document, reported))
    if output.in_actions():
        output.write_summary(check_document(reported))
        output.annotate_notices(check_document(reported, everything=True))
    if unreadable:
        return InputError.exit_code
    return 0 if all(result.ok for result in results) else CheckError.exit_code


def _read_file(path: Path, reader: Reader) -> FileContents:
    if reader != "native":
        return read_contents(path, reader, reading.find_cuobjdump)
    with reading_meter() as meter:
        return read_contents_cached(path, meter)


def _unreadable_result(path: Path, error: InputError) -> FileResult:
    """Make a failed result for a file that could not be read, so that no report leaves it out."""
    nothing_read = Inventory(str(path), size=0, binaries=())
    return FileResult(nothing_read, Question(), (Finding("unreadable", str(error)),))


def _load_baseline(path: Path | None) -> Accept:
    if path is None:
        return lambda result: result
    from wheelforge.check.baseline import Baseline

    return Baseline(path).apply
