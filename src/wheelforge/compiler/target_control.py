"""What the launcher is told about a cell's targets, and what it reports back of them."""

import collections
from collections.abc import Sequence

from wheelforge.compiler.journal import ForcedTargets, Journal
from wheelforge.compiler.launcher.settings import PROJECT
from wheelforge.plan.cell import Cell
from wheelforge.support.errors import CheckError
from wheelforge.support.text import listed


def launcher_settings(cell: Cell) -> dict[str, object]:
    modules = {}
    for module in cell.modules:
        if module.targets and set(module.targets) != set(cell.targets):
            targets = [str(target) for target in module.targets]
            modules[module.name] = {"files": module.files, "kernels": module.kernels, "targets": targets}
    # Each of these can excuse a kernel from a target, which only the finished wheel shows.
    has_excuses = bool(modules or cell.policy.allow or cell.policy.serves or cell.may_fail)
    return {
        "force_targets": cell.force_targets,
        "stop_early": not cell.force_targets and not has_excuses,
        "modules": modules,
    }


def forcing_log(changes: Sequence[ForcedTargets]) -> list[str]:
    """One line for each kind of change that `force-targets` made or held back."""
    sources: dict[str, list[str]] = collections.defaultdict(list)
    for change in changes:
        before = " ".join(change.before)
        if change.why_left:
            what = f"left {before} alone, since {change.why_left}"
        else:
            what = f"replaced {before} with {' '.join(change.after)}"
        sources[what] += map(_in_project, change.sources)
    lines = []
    for what, names in sources.items():
        lines.append(f"force-targets: {what}: {listed(dict.fromkeys(names)) or 'a link'}")
    return lines


def refuse_missing_targets(journal: Journal) -> None:
    """The launcher has stopped such a build. Its exit code is the check's, as if it had gone on."""
    if not journal.missing_targets:
        return
    missing = journal.missing_targets[0]
    raise CheckError(
        f"stopped early: the kernels of {_in_project(missing.source)} lack {listed(missing.missing)}, "
        "so the wheel would fail its check with target-missing\n"
        f"  The project fixes its own target list: {listed(missing.found)}.\n"
        "  To build it for the matrix's targets, add `force-targets: true` to the matrix.\n"
        "  If this file is meant for those GPUs alone, describe it under `modules`."
    )


def _in_project(source: str) -> str:
    return source.removeprefix(f"{PROJECT}/")
