"""Pairing the builds of two files, where one or both are bundles."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement

from wheelforge.binary.inventory import compilers_of
from wheelforge.check.bundle.picks import builds_for
from wheelforge.check.contents import FileContents
from wheelforge.cuda import Gpu, Toolkit
from wheelforge.wheel.build_map import Build, BuildMap
from wheelforge.wheel.name import escape
from wheelforge.wheel.runtime.choice import Machine, choose

_LAST_MINOR = 99


def successions(
    old: BuildMap | None, new: BuildMap, gpus: Iterable[Gpu]
) -> dict[tuple[str | None, str], list[Gpu]]:
    """Map each pair of an old and a new build to the GPUs on which some machine goes from one to the other.

    Builds are given by name. A file that is no bundle has the name None.
    """
    found = defaultdict(list)
    for gpu in gpus:
        for pair in dict.fromkeys(_successions_on(gpu, old, new)):
            found[pair].append(gpu)
    return dict(found)


def _successions_on(gpu: Gpu, old: BuildMap | None, new: BuildMap) -> Iterator[tuple[str | None, str]]:
    if old is None:
        for build in builds_for(new, gpu, None):
            yield None, build.name
    elif old.builds[0].torch or new.builds[0].torch:
        for build in old.builds:
            if successor := _successor(build, new):
                yield build.name, successor
    else:
        cudas = {build.cuda for build in (*old.builds, *new.builds)}
        for driver in sorted(cudas | {Toolkit(cuda.major, _LAST_MINOR) for cuda in cudas}):
            if before := old.build_for(gpu, driver):
                after = new.build_for(gpu, driver)
                if successor := after.name if after else _successor(before, new):
                    yield before.name, successor


def _successor(build: Build, new: BuildMap) -> str | None:
    """Name the new build for this one's torch or drivers, whether or not it has code for the GPU."""
    others = [other for other in new.builds if other.can_replace(build)]
    if not others:
        return None
    if build.torch and others[0].torch:
        chosen = choose(others, Machine(torch=(build.torch, str(build.cuda))))
        return chosen.name if chosen else None
    return max(others, key=lambda other: other.cuda).name


def lost_builds(old: FileContents, new: FileContents) -> list[Build]:
    """List the old builds that served drivers, or a torch, which no new build serves."""
    return [build for build in (old.bundle.builds if old.bundle else ()) if not _is_replaced(build, new)]


def _is_replaced(build: Build, new: FileContents) -> bool:
    if new.bundle:
        return any(other.can_replace(build) for other in new.bundle.builds)
    majors = {toolkit.major for toolkit in compilers_of(new.inventory.binaries)}
    if build.torch:
        return build.cuda.major in majors and _allows_torch(new, build.torch)
    return any(major <= build.cuda.major for major in majors)


def _allows_torch(contents: FileContents, release: str) -> bool:
    for line in contents.wheel.metadata.all("Requires-Dist") if contents.wheel else ():
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        if escape(requirement.name) == "torch" and release not in requirement.specifier:
            return False
    return True
