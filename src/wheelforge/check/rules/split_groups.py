"""Each group of a split wheel must hold every library, built for the targets that the map gives it."""

from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.coverage.components import targets_of
from wheelforge.check.result import Finding
from wheelforge.support.text import listed
from wheelforge.wheel.build_map import Build


def findings(context: CheckContext) -> Iterator[Finding]:
    if context.split is None:
        return
    # A module or a `serves` entry may keep a library out of some groups. Each group needs all the others.
    libraries = set()
    for component in context.own_components:
        if component.group and not component.module and component.serves is None:
            libraries.add(component.name)
    for group in context.split.builds:
        if found := _problem(context, group, libraries):
            problem, facts = found
            message = (
                f"the group for {listed(group.targets)} {problem}\n"
                "See that group's build log, and build again."
            )
            yield Finding("split-map", message, gpus=group.gpus, targets=group.targets, facts=tuple(facts))


def _problem(context: CheckContext, group: Build, libraries: set[str]) -> tuple[str, list[str]] | None:
    """Return what the group lacks, in words and as facts. None if it is whole."""
    components = [component for component in context.own_components if component.group is group]
    if not components:
        return "has no file with kernels", ["empty"]
    if lacking := sorted(libraries - {component.name for component in components}):
        facts = [f"library {name}" for name in lacking]
        return f"has no kernels in {listed(lacking)}, as other groups do", facts
    built = targets_of(components)
    if unbuilt := [target for target in group.targets if target not in built]:
        return f"has no kernel for {listed(unbuilt)}", [f"target {target}" for target in unbuilt]
    return None
