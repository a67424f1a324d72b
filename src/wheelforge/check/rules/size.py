"""The wheel must fit the limit, and where it does not, the user sees what each target costs."""

from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.costs import tally
from wheelforge.check.result import Finding
from wheelforge.support.text import format_size


def findings(context: CheckContext) -> Iterator[Finding]:
    size = context.inventory.size
    limit = context.question.policy.max_size
    if limit is None or size <= limit:
        return
    lines = [f"{format_size(size)} is {size - limit:,} bytes over the limit of {format_size(limit)}"]
    costs = tally(context.inventory.binaries)
    for target in sorted(costs, key=lambda target: costs[target].bytes, reverse=True):
        lines.append(f"{target}: {costs[target].bytes:,} bytes, before the wheel's compression")
    lines.append("Drop a target, give an SM set a wheel of its own, or compress with --compress-mode=size.")
    yield Finding("too-large", "\n".join(lines))
