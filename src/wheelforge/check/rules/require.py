"""Required kernels must exist, with a real body, on every promised GPU. No allowance excuses them."""

from collections import defaultdict
from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.coverage.components import kernels_of
from wheelforge.check.names import matching, name_some
from wheelforge.check.result import Finding
from wheelforge.cuda import Gpu
from wheelforge.support.text import listed

_WORDING = {
    "unserved": "only in files or modules that do not serve",
    "absent": "missing on",
    "hollow": "without a body on",
}


def findings(context: CheckContext) -> Iterator[Finding]:
    kernels = kernels_of(context.own_components)
    for pattern in context.question.policy.require:
        if required := matching(kernels, pattern):
            yield from _on_gpus(context, pattern, required)
        else:
            found = f"\nThe project's kernels: {name_some(kernels, 3)}" if kernels else ""
            message = f"no kernel matches {pattern!r}, which is required{found}"
            yield Finding("required-missing", message, facts=(f"kernels {pattern!r}",))


def _on_gpus(context: CheckContext, pattern: str, required: frozenset[str]) -> Iterator[Finding]:
    # GPUs by what is wrong, in which binary, with which kernels.
    grouped: dict[tuple[str, str | None, frozenset[str]], list[Gpu]] = defaultdict(list)
    for gpu, outcomes in context.outcomes.items():
        own = [each for each in outcomes if not each.component.vendored and each.component.kernels & required]
        if not own:
            grouped["unserved", None, required].append(gpu)
        for outcome in own:
            binary = outcome.component.binary.path
            grouped["absent", binary, outcome.absent & required].append(gpu)
            # Those with a real body on another target are the stub rule's.
            grouped["hollow", binary, (outcome.hollow - outcome.stubs) & required].append(gpu)
    for (state, path, kernels), gpus in grouped.items():
        if kernels:
            message = (
                f"required kernels ({pattern!r}) are {_WORDING[state]} {listed(gpus)}\n{name_some(kernels)}"
            )
            names = tuple(sorted(kernels))
            yield Finding(
                "required-missing", message, binary=path, kernels=names, gpus=tuple(gpus), facts=(state,)
            )
