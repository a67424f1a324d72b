"""`wheelforge check`: prove that each kernel is there for each target or GPU."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from wheelforge.binary.inventory import Inventory
from wheelforge.check.contents import Reader
from wheelforge.check.judge import judge
from wheelforge.check.options import Defaults, parse_question
from wheelforge.check.read import read_contents
from wheelforge.check.result import FileResult, Finding
from wheelforge.cli import actions, reading
from wheelforge.indexes.fetch import resolve_inputs
from wheelforge.plan.cell import Plan
from wheelforge.plan.question import PolicyFile, Question
from wheelforge.report import markdown, tables, terminal
from wheelforge.support.errors import CheckError, InputError
from wheelforge.support.text import printable

Accept = Callable[[FileResult], FileResult]
"""Takes what a baseline has out of a result's errors."""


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
    # argparse takes any unambiguous prefix of an option, and these had a meaning before newer options came.
    prefixes = ("--a", "--al", "--all", "--allo", "--allow", "--allow-")
    parser.add_argument(*prefixes, dest="allow_jit", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument(
        "--r",
        "--re",
        dest="reader",
        choices=get_args(Reader),
        default=argparse.SUPPRESS,
        help=argparse.SUPPRESS,
    )


def run(arguments: argparse.Namespace) -> int:
    output_format = reading.chosen_format(arguments)
    _refuse_conflicts(arguments)
    defaults = Defaults(_load_plan(arguments.matrix), arguments.cell, _load_policy(arguments.policy))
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
    from wheelforge.report import environment as report

    if arguments.requirement:
        from wheelforge.check.environment.required import find_required

        environment = find_required(arguments.requirement, reading.wanted_wheels(arguments))
    else:
        from wheelforge.check.environment.installed.find import find_installed

        environment = find_installed(arguments.env)
    result = check_distributions(environment, asked, defaults.policy_file)
    result = replace(result, files=tuple(map(accept, result.files)))

    if output_format == "json":
        reading.print_report(json.dumps(report.environment_dict(result), indent=2))
    elif output_format == "markdown":
        reading.print_report(report.render_markdown(result, everything=arguments.unfold))
    elif output_format == "html":
        reading.print_report(report.render_html(result, everything=arguments.unfold))
    else:
        reading.print_report(
            report.render_text(result, color=reading.use_color(), everything=arguments.unfold)
        )
    if actions.in_actions():
        actions.write_summary(report.render_markdown(result))
        _annotate([file for file in result.files if not file.ok])
    return 0 if result.ok else CheckError.exit_code


def _check_files(
    arguments: argparse.Namespace, asked: Question, defaults: Defaults, accept: Accept, output_format: str
) -> int:
    results = []
    unreadable = []
    for path in resolve_inputs(arguments.files, reading.wanted_wheels(arguments)):
        try:
            contents = read_contents(path, arguments.reader, reading.find_cuobjdump)
            result = judge(contents, asked.with_defaults(defaults.question_for(contents)))
            results.append(accept(result))
        except InputError as error:
            # One bad file does not hide what the others would show.
            print(printable(str(error)), file=sys.stderr)
            unreadable.append(_unreadable_result(path, error))
    if results or output_format != "text":
        reading.print_report(_render(results + unreadable, output_format, arguments.unfold))
    if actions.in_actions():
        actions.write_summary(markdown.render_check(results + unreadable))
        _annotate(results + unreadable)
    if unreadable:
        return InputError.exit_code
    return 0 if all(result.ok for result in results) else CheckError.exit_code


def _unreadable_result(path: Path, error: InputError) -> FileResult:
    nothing_read = Inventory(str(path), size=0, binaries=())
    return FileResult(nothing_read, Question(), (Finding("unreadable", str(error)),))


def _render(results: Sequence[FileResult], output_format: str, everything: bool) -> str:
    if output_format == "json":
        from wheelforge.report import data  # Text does without it.

        return json.dumps(data.check_dict(results), indent=2)
    if output_format == "markdown":
        return markdown.render_check(results, everything=everything)
    if output_format == "html":
        from wheelforge.report import html  # Slow to import.

        return html.render_check(results, everything=everything)
    blocks = [
        terminal.render_check(result, color=reading.use_color(), everything=everything) for result in results
    ]
    if len(results) > 1:
        passed = sum(result.ok for result in results)
        blocks.append(f"{passed:,} of {len(results):,} files passed")
    return "\n\n\n".join(blocks)


def _annotate(results: Sequence[FileResult]) -> None:
    for result in results:
        file_name = tables.title(result)
        shown, _ = tables.fold_findings(result.findings)
        for finding in shown:
            place = ": ".join(filter(None, (file_name, finding.binary)))
            actions.annotate(finding.severity, f"[{finding.code}] {place}: {finding.message}")


def _load_plan(matrix: Path | None) -> Plan | None:
    if matrix is None:
        return None
    from wheelforge.matrix.load import load_plan  # pydantic and PyYAML are slow to import.

    return load_plan(matrix)


def _load_policy(path: Path | None) -> PolicyFile | None:
    if path is None:
        return None
    from wheelforge.matrix.policy import load_policy

    return load_policy(path)


def _load_baseline(path: Path | None) -> Accept:
    if path is None:
        return lambda result: result
    from wheelforge.check.baseline import Baseline

    return Baseline(path).apply
