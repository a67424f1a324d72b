"""A bundle must hold each build that its matrix, its map and its metadata speak of."""

from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement

from wheelforge.check.contents import FileContents
from wheelforge.check.result import Finding
from wheelforge.plan.question import Question
from wheelforge.support.text import listed
from wheelforge.wheel.build_map import Build, BuildMap
from wheelforge.wheel.merged_metadata import torch_specifier
from wheelforge.wheel.name import escape

_ADVICE = "Build all of its cells, and merge them again."


def against_matrix(bundle: BuildMap | None, question: Question) -> Iterator[Finding]:
    if not question.builds:
        return
    if bundle is None:
        message = f"the matrix bundles {listed(question.builds)}, but this wheel is no bundle"
        yield Finding("bundle-map", f"{message}\n{_ADVICE}", facts=("no-bundle",))
        return
    if lacking := [name for name in question.builds if name not in bundle.names]:
        message = f"the bundle lacks {listed(lacking)}, which the matrix has\n{_ADVICE}"
        yield Finding("bundle-map", message, facts=tuple(f"missing {name}" for name in lacking))
    if extra := [name for name in bundle.names if name not in question.builds]:
        message = f"the bundle holds {listed(extra)}, which the matrix lacks\n{_ADVICE}"
        yield Finding("bundle-map", message, facts=tuple(f"extra {name}" for name in extra))


def against_metadata(bundle: BuildMap, contents: FileContents) -> Iterator[Finding]:
    releases = [build.torch for build in bundle.builds if build.torch]
    if not releases or contents.wheel is None:
        return
    for line in contents.wheel.metadata.all("Requires-Dist"):
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        is_torch = escape(requirement.name) == "torch" and not requirement.marker
        if is_torch and requirement.specifier == torch_specifier(releases):
            return
    message = f"METADATA does not require exactly the bundled torch, {listed(dict.fromkeys(releases))}"
    yield Finding("bundle-map", f"{message}\n{_ADVICE}", facts=("requires-torch",))


def against_code(build: Build, contents: FileContents) -> Iterator[Finding]:
    """The loader chooses by the targets in the map. `contents` are those of the build alone."""
    built = set()
    for binary in contents.inventory.binaries:
        for image in binary.images:
            if image.target and (image.kernels or image.undecoded):
                built.add(image.target)
    unbuilt = []
    for target in build.targets:
        # A module may have its own target in place of the cell's, such as 90a for 90.
        if built and not any(each.ptx == target.ptx and each.runs_on(target.gpu) for each in built):
            unbuilt.append(target)
    if unbuilt:
        message = f"it has no kernel for {listed(unbuilt)}, for which the loader would pick it"
        yield Finding("bundle-map", f"{message}\n{_ADVICE}", targets=tuple(unbuilt))
