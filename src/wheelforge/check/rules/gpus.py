"""Each kernel must be in the image that the driver loads on each GPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelforge.check.context import CheckContext
from wheelforge.check.coverage.components import Component
from wheelforge.check.coverage.loading import uncompilable
from wheelforge.check.coverage.outcome import GpuOutcome
from wheelforge.check.names import name_some
from wheelforge.check.result import Finding
from wheelforge.cuda import Gpu, Target
from wheelforge.cuda.target import best_target, static_limit
from wheelforge.support.text import count, listed

_FIRST_FAMILY = 100


def findings(context: CheckContext) -> Iterator[Finding]:
    # GPUs that miss the same kernels of a component share one finding.
    grouped: dict[tuple[Component, frozenset[str]], list[GpuOutcome]] = defaultdict(list)
    for outcome in context.judged_outcomes():
        kernels = outcome.absent
        # No allowance makes a wheel fit for a GPU on which nothing runs.
        if kernels and context.gpus[outcome.gpu].verdict != "none":
            kernels = context.not_allowed(kernels, outcome.gpu)
        if kernels:
            grouped[outcome.component, kernels].append(outcome)
    for (component, kernels), outcomes in grouped.items():
        yield _finding(context, component, kernels, outcomes)


def _finding(
    context: CheckContext, component: Component, kernels: frozenset[str], outcomes: Sequence[GpuOutcome]
) -> Finding:
    gpus = []
    advice: list[str] = []
    only_other_files_run = False
    for outcome in outcomes:
        gpus.append(outcome.gpu)
        advice += _advice(context, outcome, kernels)
        if not outcome.any_runs and context.gpus[outcome.gpu].verdict == "partial":
            only_other_files_run = True
    if all(kernels <= outcome.set_aside for outcome in outcomes) and not context.question.targets:
        advice.append("They seem to be specialised for other GPUs: --allow-specialized sets them aside.")
    if only_other_files_run and not component.vendored and component.group is None:
        advice.append("If the project loads this file only on some GPUs, say so in the matrix: check.serves.")
    lines = [
        f"{count(len(kernels), 'kernel')} cannot run on {listed(gpus)}",
        _where(component, kernels),
        *dict.fromkeys(advice),
    ]
    return Finding(
        "kernel-missing",
        "\n".join(lines),
        binary=component.binary.path,
        kernels=tuple(sorted(kernels)),
        gpus=tuple(gpus),
    )


def _where(component: Component, kernels: frozenset[str]) -> str:
    """Name the kernels, and the targets for which they do exist."""
    # A kernel of the same name in another fatbin does not count: a target has to hold every copy.
    with_all = set(component.targets)
    with_any: set[Target] = set()
    for unit in component.units:
        if unit.kernels.isdisjoint(kernels):
            continue
        with_any |= unit.targets_with(kernels)
        with_all = {target for target in with_all if kernels.isdisjoint(unit.lacking(target))}
    if not with_all:
        return name_some(kernels)
    verb = "exists" if len(kernels) == 1 else "exist"
    only = "only" if with_any == with_all else "in full only"
    return f"{name_some(kernels)} {verb} {only} for {listed(sorted(with_all))}"


def _advice(context: CheckContext, outcome: GpuOutcome, kernels: frozenset[str]) -> Iterator[str]:
    component = outcome.component
    if component.vendored:
        yield "This is NVIDIA's library: bundle a version that serves this GPU, or depend on NVIDIA's wheel."
        return
    for unit in component.units:
        loaded = best_target(unit.images, outcome.gpu, context.question.stand_ins)
        if loaded and (too_large := uncompilable(unit.images[loaded])):
            yield (
                f"The driver cannot compile {loaded}: {name_some(too_large)} has up to "
                f"{max(too_large.values()):,} bytes of static shared memory, and the limit is "
                f"{static_limit(loaded):,}. Use dynamic shared memory."
            )
            continue
        if kernels.isdisjoint(unit.lacking(loaded)):
            continue
        if loaded:
            yield "The driver loads one image, with no fallback for a kernel. Look for __CUDA_ARCH__."
        else:
            yield _no_image(outcome.gpu, sorted(unit.targets))


def _no_image(gpu: Gpu, targets: Sequence[Target]) -> str:
    """Say why none of these targets loads on the GPU, and what to build instead."""
    near = None  # The newest older target of the GPU's generation, which a user may expect to run.
    for target in targets:
        if target.gpu.major == gpu.major and target.sm < gpu.sm:
            near = target
    if near and (gpu.is_tegra or near.gpu.is_tegra):
        return (
            f"{near} is not guaranteed to run on {gpu}: NVIDIA promises nothing to or from Tegra parts. "
            f"Build for {gpu.sm}, or declare a stand-in."
        )
    if near and near.suffix == "a":
        family = f"{near.sm}f or " if near.sm >= _FIRST_FAMILY else ""
        return f"{near} runs on {near.gpu} alone. Build for {family}{gpu.sm}a."
    return f"No image of that code loads on {gpu}. Build for {gpu.sm}, or add PTX for it or an older GPU."
