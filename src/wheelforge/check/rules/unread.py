"""All device code must be read. What could not be is never a pass."""

from collections.abc import Iterator

from wheelforge.binary.inventory import Binary, Image
from wheelforge.check.context import CheckContext
from wheelforge.check.coverage.loading import lto_fragments
from wheelforge.check.result import Finding, Severity
from wheelforge.cuda import Target
from wheelforge.support.text import count, listed


def findings(context: CheckContext) -> Iterator[Finding]:
    if disagreements := context.contents.disagreements:
        lines = ["the own reader and cuobjdump read this file differently", *disagreements]
        paths = dict.fromkeys(line.partition(": ")[0] for line in disagreements)
        yield Finding("readers-disagree", "\n".join(lines), facts=tuple(paths))
    undecided = _undecided_paths(context)
    for binary in context.inventory.binaries:
        if binary.problems:
            lines = ["damage may hide device code", *binary.problems[:5], "Fetch or build the file again."]
            yield Finding("unreadable", "\n".join(lines), binary=binary.path, facts=("damaged",))
        undecoded = [image for image in binary.images if image.undecoded or image.target is None]
        fragments = lto_fragments(binary)
        if fragments and len(fragments) == len(undecoded) and binary.path not in undecided:
            message = (
                f"it also has {count(len(fragments), 'image')} of LTO-IR to link at run time, "
                "which no verdict covers"
            )
            yield Finding("undecoded", message, "warning", binary.path, targets=_targets(fragments))
        elif undecoded:
            yield _undecoded(binary, undecoded, matters=binary.path in undecided)
        elif binary.path in undecided:
            message = (
                f"cannot tell whether driver {context.question.policy.min_driver} loads this code\n"
                "Its CUDA version is not recorded, or is newer than this wheelforge."
            )
            yield Finding("undecoded", message, binary=binary.path, facts=("driver",))


def _undecided_paths(context: CheckContext) -> set[str]:
    """Return the binaries in which an answer depends on something that is not known."""
    paths = {component.binary.path for component in context.own_components if component.may_hide_kernels}
    for outcome in context.all_outcomes():
        gets_verdict = outcome.gpu in context.gpus
        must_suit_driver = context.question.policy.min_driver and not outcome.component.vendored
        if outcome.undecided and (gets_verdict or must_suit_driver):
            paths.add(outcome.component.binary.path)
    return paths


def _targets(images: list[Image]) -> tuple[Target, ...]:
    return tuple(sorted({image.target for image in images if image.target}))


def _undecoded(binary: Binary, images: list[Image], *, matters: bool) -> Finding:
    reasons = {image.undecoded or "no target is recorded" for image in images}
    targets = _targets(images)

    headline = f"the kernels of {count(len(images), 'image')} are not known"
    if targets:
        architectures = dict.fromkeys(target.arch for target in targets)
        headline += f" (SM {listed(architectures)})"
    advice = "Such code proves nothing: ship SASS or PTX for each GPU."
    lines = [headline, *sorted(reasons)[:5], advice if matters else "No answer depends on them."]
    severity: Severity = "error" if matters else "warning"
    return Finding("undecoded", "\n".join(lines), severity, binary.path, targets=targets, facts=("images",))
