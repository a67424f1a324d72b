"""Narrowing a bundle: to one build, seen as its cell's own wheel, or to the builds that can load."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from posixpath import basename

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.contents import FileContents
from wheelforge.check.result import FileResult, Finding, GpuResult
from wheelforge.support.text import listed
from wheelforge.wheel.build_map import Build, BuildMap


def contents_of_build(contents: FileContents, bundle: BuildMap, build: Build) -> FileContents:
    """Present one build as its cell's own wheel, so that every rule applies to it unchanged."""
    inventory = inventory_of_build(contents.inventory, bundle, build)
    return replace(contents, inventory=inventory, build_map=build.split)


def inventory_of_build(inventory: Inventory, bundle: BuildMap, build: Build) -> Inventory:
    """Keep the shared binaries, and the build's own copies under the names that they had."""
    originals = {copy: original for original, copy in build.files.items()}
    link_names = {basename(copy): basename(original) for copy, original in originals.items()}
    of_others = bundle.copies.difference(originals)
    binaries = []
    for binary in inventory.binaries:
        if binary.path in originals:
            binaries.append(_renamed(binary, originals[binary.path], link_names))
        elif binary.path not in of_others:
            binaries.append(binary)
    return replace(inventory, binaries=tuple(binaries))


def _renamed(binary: Binary, path: str, link_names: Mapping[str, str]) -> Binary:
    return replace(
        binary,
        path=path,
        soname=binary.soname and link_names.get(binary.soname, binary.soname),
        needed=tuple(link_names.get(name, name) for name in binary.needed),
    )


def with_members(result: FileResult, build: Build) -> FileResult:
    """Rename the files in a build's result to the members that the bundle stores them as."""

    def member(path: str) -> str:
        return build.files.get(path, path)

    def of_gpu(gpu: GpuResult) -> GpuResult:
        coverage = tuple(replace(each, binary=member(each.binary)) for each in gpu.coverage)
        return replace(gpu, coverage=coverage, builds=(build.name,))

    findings = [replace(each, binary=each.binary and member(each.binary)) for each in result.findings]
    return replace(
        result,
        findings=tuple(findings),
        gpus={name: of_gpu(gpu) for name, gpu in result.gpus.items()},
        vendored=tuple(map(member, result.vendored)),
        specialized=tuple(replace(each, binary=member(each.binary)) for each in result.specialized),
    )


def loadable(
    contents: FileContents, unlinkable: Collection[str], torch: str | None
) -> tuple[FileContents, list[Finding]]:
    """Drop an installed bundle's builds for another torch, and those with a file that cannot be linked."""
    bundle = contents.bundle
    if bundle is None:
        return contents, []
    builds = list(bundle.builds)
    if torch:
        builds = [each for each in builds if each.selector.fits_torch(torch)]
    if not builds:
        message = f"the bundle has no build for torch {torch}, so its import fails"
        message += f"\nIt holds {listed(bundle.names, 8)}."
        return contents, [Finding("library-missing", message, facts=(f"torch {torch}",))]
    kept = [build for build in builds if set(build.files.values()).isdisjoint(unlinkable)]
    if not kept:
        files = [copy for copy in builds[0].files.values() if copy in unlinkable]
        message = "no build of the bundle can load whole: this file lacks a library or a symbol"
        return contents, [Finding("library-missing", message, binary=files[0], facts=("no-build",))]

    smaller = replace(bundle, builds=tuple(kept))
    of_others = bundle.copies - smaller.copies
    binaries = tuple(binary for binary in contents.inventory.binaries if binary.path not in of_others)
    return replace(contents, build_map=smaller, inventory=replace(contents.inventory, binaries=binaries)), []
