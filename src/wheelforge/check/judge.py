"""Judging a file's contents. A new rule is one file in rules/ and one line in `_RULES`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelforge.check.contents import FileContents, Reader
from wheelforge.check.context import CheckContext
from wheelforge.check.coverage.components import Component, components_of
from wheelforge.check.coverage.outcome import GpuOutcome, gpu_result, outcomes_on
from wheelforge.check.coverage.specialized import Specialization
from wheelforge.check.host_code import run_time_compilers
from wheelforge.check.read import read_contents
from wheelforge.check.result import FileResult, Finding, worst_first
from wheelforge.check.rules import (
    abi3,
    allow,
    cuda_label,
    device_link,
    driver,
    driver_functions,
    gpu_machine,
    gpus,
    jit,
    metadata,
    module_init,
    modules,
    no_kernels,
    opened,
    platform_tag,
    python_tag,
    require,
    serves,
    size,
    split_groups,
    stubs,
    system,
    targets,
    unread,
)
from wheelforge.cuda import Gpu, Target
from wheelforge.plan.question import Question
from wheelforge.support.errors import InputError
from wheelforge.wheel.build_map import BuildMap

_RULES = (
    abi3,
    allow,
    cuda_label,
    device_link,
    driver,
    driver_functions,
    gpu_machine,
    gpus,
    jit,
    metadata,
    module_init,
    modules,
    no_kernels,
    opened,
    platform_tag,
    python_tag,
    require,
    serves,
    size,
    split_groups,
    stubs,
    system,
    targets,
    unread,
)


def check_file(
    path: Path, question: Question, *, reader: Reader = "native", cuobjdump: Path | None = None
) -> FileResult:
    """Read a file and judge it."""
    find_cuobjdump = (lambda cuda: cuobjdump) if cuobjdump else None
    return judge(read_contents(path, reader, find_cuobjdump), question)


def judge(contents: FileContents, question: Question) -> FileResult:
    """Answer the question for a file that has been read. Each build of a bundle is judged by itself."""
    _refuse_unanswerable(contents, question)
    if not (contents.bundle or question.builds):
        return _judge_one_build(contents, question)
    from wheelforge.check.bundle.judge import judge_bundle  # Most files do without it.

    result = judge_bundle(contents, question, _judge_one_build)
    return replace(result, findings=worst_first(result.findings))


def _refuse_unanswerable(contents: FileContents, question: Question) -> None:
    """Raise if the question depends on something that the chosen reader does not see."""
    policy = question.policy
    needs_stubs = policy.strict or policy.require
    needs_toolkit = policy.min_driver and not question.cuda
    if contents.reader == "cuobjdump" and (needs_stubs or needs_toolkit):
        raise InputError(
            "cuobjdump tells neither stubs nor the toolkit, which --strict, `require` and --driver need. "
            "Use --reader both"
        )


def _judge_one_build(contents: FileContents, question: Question) -> FileResult:
    """Work out what runs on each GPU, run every rule, and collect the result."""
    if contents.split and question.cell is None:
        stand_ins = {**contents.split.stand_ins, **question.stand_ins}
        question = replace(question, stand_ins=stand_ins)
    context = _context(contents, question)

    findings: list[Finding] = []
    for rule in _RULES:
        findings += rule.findings(context)
    if contents.disagreements:
        lines = ["the own reader and cuobjdump read this file differently", *contents.disagreements]
        paths = dict.fromkeys(line.partition(": ")[0] for line in contents.disagreements)
        findings.append(Finding("readers-disagree", "\n".join(lines), facts=tuple(paths)))

    vendored = dict.fromkeys(each.binary.path for each in context.components if each.vendored)
    needs = driver.needs(context) | driver_functions.needs(context)
    return FileResult(
        inventory=contents.inventory,
        question=question,
        findings=worst_first(findings),
        gpus={str(gpu): result for gpu, result in context.gpus.items()},
        driver=max(needs).version if needs else None,
        vendored=tuple(vendored),
        specialized=context.specialized,
        run_time_compilers=context.run_time_compilers,
    )


def _context(contents: FileContents, question: Question) -> CheckContext:
    """Divide the kernels into components, and find what becomes of each on each GPU in question."""
    inventory = contents.inventory
    split = contents.split
    components = components_of(inventory, question, split)
    targets_only = bool(question.targets) and not question.gpus
    damaged = any(binary.problems for binary in inventory.binaries)
    compilers = run_time_compilers(inventory)
    only_at_run_time = bool(compilers) and all(component.vendored for component in components)
    specialization = Specialization(components, question.stand_ins)

    outcomes = {}
    results = {}
    judged: list[GpuOutcome] = []
    for gpu in sorted(_gpus_to_check(question, components, split)):
        outcomes[gpu] = outcomes_on(gpu, components, question, split)
        if not targets_only:
            outcomes[gpu] = specialization.set_aside(outcomes[gpu])
            results[gpu] = gpu_result(gpu, outcomes[gpu], incomplete=damaged or only_at_run_time)
            judged += outcomes[gpu]
    return CheckContext(
        inventory=inventory,
        question=question,
        wheel=contents.wheel,
        actual_record=contents.actual_record,
        split=split,
        components=components,
        outcomes=outcomes,
        gpus=results,
        module_uses=contents.module_uses,
        specialized=specialization.summary(judged),
        run_time_compilers=compilers,
    )


def _gpus_to_check(question: Question, components: Sequence[Component], split: BuildMap | None) -> set[Gpu]:
    """Return the GPUs that were asked about; else those of the project's machine code; else of its PTX."""
    if question.gpus:
        return {promised.gpu for promised in question.gpus}
    if question.targets:
        return {target.gpu for target in question.targets}
    sass_gpus = set()
    ptx_gpus = set()
    for target in _own_targets(components, split):
        if target.ptx:
            ptx_gpus.add(target.gpu)
        else:
            sass_gpus.add(target.gpu)
    return sass_gpus or ptx_gpus


def _own_targets(components: Sequence[Component], split: BuildMap | None) -> set[Target]:
    """Return the targets that the project's own code is built for, decoded or not."""
    targets: set[Target] = set()
    for component in components:
        if component.vendored:
            continue
        targets.update(component.targets)
        for unit in component.units:
            for image in unit.undecoded:
                if image.target and unit.may_hide_kernels:
                    targets.add(image.target)
    if split:
        for group in split.builds:
            targets.update(group.targets)
    return targets
