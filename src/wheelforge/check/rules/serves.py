"""A file may be exempt from a GPU, but each GPU must be left with some of the project's kernels."""

from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.names import any_file_matches
from wheelforge.check.result import Finding
from wheelforge.support.text import listed


def findings(context: CheckContext) -> Iterator[Finding]:
    if context.own_components:
        yield from _unmatched_entries(context)
        yield from _unserved_gpus(context)


def _unmatched_entries(context: CheckContext) -> Iterator[Finding]:
    file_names = [component.name for component in context.components]
    for entry in context.question.policy.serves:
        if not any_file_matches(file_names, entry.files):
            message = (
                f"no file with kernels matches {entry.files!r}, which should serve {listed(entry.gpus)}\n"
                f"Files with kernels: {listed(context.own_file_names, 5)}"
            )
            yield Finding("gpu-unserved", message, gpus=entry.gpus, facts=(f"files {entry.files!r}",))


def _unserved_gpus(context: CheckContext) -> Iterator[Finding]:
    served = {outcome.gpu for outcome in context.judged_outcomes() if not outcome.component.vendored}
    gpus = tuple(gpu for gpu in context.gpus if gpu not in served)
    if not gpus:
        return
    cause = "Each belongs to a module or a `serves` entry for other GPUs."
    if context.split:
        groups = "; ".join(listed(group.targets) for group in context.split.builds)
        cause = f"The wheel is split into groups for: {groups}"
    message = f"none of the project's kernels is for {listed(gpus)}\n{cause}"
    yield Finding("gpu-unserved", message, gpus=gpus, facts=("no-code",))
