"""One build of a bundle, seen as its cell's own wheel, so that every rule applies to it unchanged."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.contents import FileContents
from wheelforge.check.result import FileResult, GpuResult
from wheelforge.wheel.build_map import Build, BuildMap


def contents_of_build(contents: FileContents, bundle: BuildMap, build: Build) -> FileContents:
    inventory = inventory_of_build(contents.inventory, bundle, build)
    return replace(contents, inventory=inventory, build_map=build.split)


def inventory_of_build(inventory: Inventory, bundle: BuildMap, build: Build) -> Inventory:
    """The shared binaries, and the build's own copies under the names that they had."""
    originals = {copy: original for original, copy in build.files.items()}
    link_names = {_file_name(copy): _file_name(original) for copy, original in originals.items()}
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
    """The result of a build, naming its files as the bundle stores them."""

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


def _file_name(path: str) -> str:
    return PurePosixPath(path).name
