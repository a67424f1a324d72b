"""What to do about the worst that a profile shows."""

from collections.abc import Collection, Iterator, Sequence

from wheelforge.compiler.journal import Step
from wheelforge.compiler.profile.totals import by_file, by_target
from wheelforge.cuda.target import Target
from wheelforge.support.resources import Resources
from wheelforge.support.text import count, format_size, listed

# A smaller share of the time is not worth a change.
_WORTHWHILE = 0.1
_LONG_BUILD_SECONDS = 3600


def advice_on(steps: Sequence[Step], unused_bindings: Collection[str], machine: Resources) -> list[str]:
    total = sum(step.cpu_seconds for step in steps)
    if not total:
        return []
    return [
        *_bindings([step for step in steps if step.file in unused_bindings], total),
        *_one_long_file(steps, total),
        *_spare_targets(steps, total),
        *_memory(steps, machine),
        *_parts(total, machine),
    ]


def _bindings(steps: Sequence[Step], total: float) -> Iterator[str]:
    share = sum(step.cpu_seconds for step in steps) / total
    if share >= _WORTHWHILE:
        names = listed([file.name for file in by_file(steps)], 3)
        yield (
            f"{share:.0%} of the time goes to files that include torch/extension.h and name nothing of "
            f"Python: {names}. Include only the ATen headers that they use"
        )


def _one_long_file(steps: Sequence[Step], total: float) -> Iterator[str]:
    files = by_file(steps)
    share = files[0].cpu_seconds / total
    compiled = [file for file in files if file.name.endswith(".cu")]
    if files[0] in compiled and len(compiled) >= 3 and share >= 0.5:
        yield (
            f"{files[0].name} takes {share:.0%} of the time. Divide its kernels or instantiations among "
            "several files, so that more cores and parts can share them"
        )


def _spare_targets(steps: Sequence[Step], total: float) -> Iterator[str]:
    """A GPU runs the machine code of each earlier target of its generation."""
    plain = [target for target in by_target(steps) if target.name.isdecimal() and target.bytes]
    targets = [Target(int(target.name)) for target in plain]
    for target, cost in zip(targets, plain, strict=True):
        earlier = [other.sm for other in targets if other != target and other.runs_on(target.gpu)]
        share = cost.cpu_seconds / total
        if earlier and share >= _WORTHWHILE:
            yield (
                f"{target} takes {share:.0%} of the time, and its GPUs also run the code for "
                f"sm_{min(earlier)}. Drop it, unless a kernel needs it or is measurably faster with it"
            )


def _memory(steps: Sequence[Step], machine: Resources) -> Iterator[str]:
    largest = max(steps, key=lambda step: step.peak_memory)
    jobs = machine.jobs_of_size(largest.peak_memory)
    if jobs < machine.cores:
        yield (
            f"{largest.step} needs {format_size(largest.peak_memory)} for {largest.path}, so memory allows "
            f"{count(jobs, 'job')} on these {machine.cores} cores. Divide that file, or use more memory"
        )


def _parts(total: float, machine: Resources) -> Iterator[str]:
    seconds = total / machine.cores
    if seconds >= _LONG_BUILD_SECONDS:
        yield (
            f"With all cores busy, this cell takes {seconds / 3600:.1f} hours here. "
            "`build --part K/N` divides it among machines"
        )
