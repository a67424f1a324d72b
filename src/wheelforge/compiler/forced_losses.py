"""Telling the user what `force-targets` took from the project's kernels."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence

from wheelforge.build.workspace import Workspace
from wheelforge.check.context import allowed_by
from wheelforge.check.names import short_name
from wheelforge.compiler.journal import Comparison
from wheelforge.compiler.launcher.settings import PROJECT
from wheelforge.cuda import parse_targets
from wheelforge.plan.cell import Cell
from wheelforge.support.errors import CheckError
from wheelforge.support.redaction import redact

_LINES_SHOWN = 10


def report_losses(
    workspace: Workspace, comparisons: Sequence[Comparison], warn: Callable[[str], None]
) -> None:
    """Log each difference, warn of lost branches, and raise CheckError for an emptied kernel."""
    for line in _branch_lines(comparisons, has_fallback=True):
        workspace.write(f"force-targets: {line}")
    warnings = [*_branch_lines(comparisons, has_fallback=False), *_error_lines(comparisons)]
    emptied = _emptied_lines(comparisons, workspace.cell)
    for line in (*warnings, *emptied):
        workspace.write(f"force-targets: {line}")
    if warnings:
        warn(
            f"warning: {workspace.cell.id}: force-targets may have changed what kernels compute\n"
            f"{redact(_folded(warnings), workspace.secrets.values())}\n"
            "  Test the wheel on those GPUs, or take them out of `sm`."
        )
    if emptied:
        raise CheckError(
            "force-targets emptied kernels, which would launch and do nothing\n"
            f"{_folded(emptied)}\n"
            "  Take those targets out of `sm`. If the host code never launches these kernels on those GPUs, "
            "name them under `check.allow`."
        )


def _emptied_lines(comparisons: Iterable[Comparison], cell: Cell) -> list[str]:
    targets = collections.defaultdict(list)
    for each in comparisons:
        (target,) = parse_targets(each.forced)
        kernels = frozenset(each.emptied)
        for allowance in cell.policy.allow:
            kernels -= allowed_by(allowance, kernels, target.gpu)
        for kernel in sorted(kernels):
            what = f"{_in_project(each.source)}: {short_name(kernel)} has a body for sm_{each.own}, and none"
            targets[what].append(each.forced)
    return _with_targets(targets)


def _branch_lines(comparisons: Iterable[Comparison], has_fallback: bool) -> list[str]:
    """One line for each place in the source, however many templates and files share it."""
    instead = "another" if has_fallback else "nothing in its place"
    functions: dict[str, str] = {}
    targets = collections.defaultdict(list)
    for each in comparisons:
        for branch in each.branches:
            if branch.has_fallback == has_fallback:
                place = f"{_in_project(branch.file)}:{branch.line}"
                function = short_name(functions.setdefault(place, branch.function))
                targets[f"{place}: {function} has a branch for sm_{each.own}, and {instead}"].append(
                    each.forced
                )
    return _with_targets(targets)


def _error_lines(comparisons: Iterable[Comparison]) -> list[str]:
    lines = []
    for each in comparisons:
        if each.error:
            source = _in_project(each.source)
            lines.append(f"{source}: sm_{each.forced} could not be compared with sm_{each.own}: {each.error}")
    return list(dict.fromkeys(lines))


def _with_targets(targets: Mapping[str, list[str]]) -> list[str]:
    return [
        f"{what} for {', '.join(f'sm_{arch}' for arch in dict.fromkeys(archs))}"
        for what, archs in sorted(targets.items())
    ]


def _folded(lines: Sequence[str]) -> str:
    shown = list(lines[:_LINES_SHOWN])
    if len(lines) > _LINES_SHOWN:
        shown.append(f"and {len(lines) - _LINES_SHOWN:,} more, which the log lists")
    return "\n".join(f"  {line}" for line in shown)


def _in_project(file: str) -> str:
    return file.removeprefix(f"{PROJECT}/")
