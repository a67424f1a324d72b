"""Each allowance should excuse something, or it would hide the next real loss."""

from collections.abc import Iterator

from wheelforge.check.context import CheckContext, allowed_by
from wheelforge.check.coverage.components import required_targets
from wheelforge.check.result import Finding
from wheelforge.check.rules.stubs import stubs_in_use
from wheelforge.cuda import Gpu


def findings(context: CheckContext) -> Iterator[Finding]:
    for allowance in context.question.policy.allow:
        if not any(allowed_by(allowance, kernels, gpu) for gpu, kernels in _gaps(context)):
            where = f" on GPUs {allowance.gpus}" if allowance.gpus else ""
            message = (
                f"the allowance for {allowance.kernels!r}{where} matches no missing kernel\n"
                f"Its reason was: {allowance.why}\n"
                "Correct the pattern, or remove the allowance."
            )
            yield Finding("allow-unused", message, "warning")


def _gaps(context: CheckContext) -> Iterator[tuple[Gpu, frozenset[str]]]:
    """Yield all that an allowance could excuse: missing kernels and stubs, each with its GPU."""
    for outcome in context.judged_outcomes():
        # A kernel that `force-targets` emptied on every target is no stub, and needs an allowance too.
        yield outcome.gpu, outcome.absent | outcome.hollow
    for component in context.own_components:
        for target in required_targets(component, context.question):
            yield target.gpu, component.lacking(target)
        for stubs_by_gpu in stubs_in_use(context, component).values():
            yield from stubs_by_gpu.items()
