"""The driver must have each function that a library without kernels links.

For a library with kernels, the outcome on each GPU covers this.
"""

from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.driver_needs import DriverNeed, driver_calls, unmet
from wheelforge.check.result import Finding


def findings(context: CheckContext) -> Iterator[Finding]:
    driver = context.question.policy.min_driver
    if not driver:
        return
    for path, calls in _needs_by_path(context).items():
        too_new = unmet(calls, driver)
        if not too_new:
            continue
        lines = [f"will not load with driver {driver}: it needs driver {too_new[0].version} or later"]
        for need in too_new:
            lines.append(f"It holds {need.reason}, which driver {need.version} brought.")
        yield Finding(
            "driver-too-old", "\n".join(lines), binary=path, facts=("functions",), driver=too_new[0].version
        )


def needs(context: CheckContext) -> set[DriverNeed]:
    """Return the drivers needed by the functions that such libraries link."""
    found: set[DriverNeed] = set()
    for calls in _needs_by_path(context).values():
        found |= calls
    return found


def _needs_by_path(context: CheckContext) -> dict[str, frozenset[DriverNeed]]:
    by_path = {}
    for library in context.libraries:
        path = library.binary.path
        calls = driver_calls(library.binary, context.inventory)
        if calls and path not in context.paths_with_kernels and _is_loaded(context, path):
            by_path[path] = calls
    return by_path


def _is_loaded(context: CheckContext, path: str) -> bool:
    """Whether a GPU in question loads the file. A split wheel loads a copy only on its group's GPUs."""
    if context.split is None or (group := context.split.build_of(path)) is None:
        return True
    return any(context.split.build_for(gpu) is group for gpu in context.outcomes)
