"""A kernel should not be a stub (empty, trapping or only asserting) on one target and real on another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from wheelforge.check.context import CheckContext
from wheelforge.check.coverage.components import Component, applies_to, required_targets
from wheelforge.check.coverage.loading import NOTHING, union
from wheelforge.check.names import matching_any, name_some
from wheelforge.check.result import Finding, Severity
from wheelforge.cuda import Gpu, Target
from wheelforge.cuda.target import best_target
from wheelforge.support.text import count, listed

_SHARE_BY_DESIGN = 0.1


def findings(context: CheckContext) -> Iterator[Finding]:
    severity: Severity = "error" if context.question.policy.strict else "warning"
    for component in context.own_components:
        required = {}
        others = {}
        for target, stubs_by_gpu in stubs_in_use(context, component).items():
            required[target] = matching_any(union(stubs_by_gpu.values()), context.question.policy.require)
            not_allowed = union(context.not_allowed(kernels, gpu) for gpu, kernels in stubs_by_gpu.items())
            others[target] = not_allowed - required[target]
        yield from _finding(component, required, "error", ", where a real body is required")
        if severity == "error" or not _is_by_design(component):
            yield from _finding(component, others, severity, "")


def _is_by_design(component: Component) -> bool:
    """Whether every architecture leaves many kernels to the others. Then the host has to pick by GPU."""
    if not any(unit.stubs for unit in component.units):
        return False
    stubs: dict[str, set[str]] = {target.arch: set() for target in component.targets}
    for unit in component.units:
        for target in unit.targets:
            stubs[target.arch] |= unit.stubs.get(target, NOTHING) & unit.kernels
    # A split wheel's group has stubs whose bodies are in another group. One group shows no design.
    if set.intersection(*stubs.values()):
        return False
    return all(len(kernels) >= _SHARE_BY_DESIGN * len(component.kernels) for kernels in stubs.values())


def _finding(
    component: Component, stubs: Mapping[Target, frozenset[str]], severity: Severity, remark: str
) -> Iterator[Finding]:
    targets = []
    targets_by_stubs = defaultdict(list)
    for target in sorted(stubs):
        if stubs[target]:
            targets.append(target)
            targets_by_stubs[stubs[target]].append(target)
    if not targets:
        return
    kernels = union(stubs.values())
    lines = [f"{count(len(kernels), 'probable stub')} on {listed(targets)}{remark}"]
    for names, their_targets in targets_by_stubs.items():
        heading = f"{listed(their_targets)}: " if len(targets_by_stubs) > 1 else ""
        lines.append(heading + name_some(names))
    lines.append("There the body is empty, traps or only reports an error; on another target it is real.")
    yield Finding(
        "stub",
        "\n".join(lines),
        severity,
        component.binary.path,
        tuple(sorted(kernels)),
        targets=tuple(targets),
    )


def stubs_in_use(context: CheckContext, component: Component) -> dict[Target, dict[Gpu, frozenset[str]]]:
    """Return the stubs in the images that were asked for or would be loaded, by target and GPU."""
    question = context.question
    gpus = [gpu for gpu in context.gpus if applies_to(component, gpu, question, context.split)]
    asked = required_targets(component, question)
    nothing_asked = not question.targets and not question.gpus

    found: dict[Target, dict[Gpu, frozenset[str]]] = defaultdict(lambda: defaultdict(frozenset))
    for unit in component.units:
        if not unit.stubs:
            continue
        uses = []
        for gpu in gpus:
            if loaded := best_target(unit.images, gpu, question.stand_ins):
                uses.append((loaded, gpu))
        targets = tuple(unit.images) if nothing_asked else asked
        for target in targets:
            uses.append((target, target.gpu))
        for target, gpu in uses:
            if stubs := unit.stubs.get(target, NOTHING) & unit.kernels:
                found[target][gpu] |= stubs
    return found
