"""The split layout: one build for each group of targets becomes one wheel.

What all builds share is kept once. A library that differs is kept once for each group, in its own folder
so that its $ORIGIN paths hold, with the group's name as a suffix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelforge.cuda import Gpu, Target
from wheelforge.cuda.gpu import KNOWN_GPUS
from wheelforge.support.errors import InputError
from wheelforge.wheel.linkage import Linkage, file_name, read_linkage, relink
from wheelforge.wheel.merging import Layout, copy_file, identical, merge_dist_info, refuse_unloadable
from wheelforge.wheel.runtime.formats import MAP_FILE
from wheelforge.wheel.runtime.hooks import add_entry_point, add_hooks, add_loader, loader_package
from wheelforge.wheel.split.split_map import Group, SplitMap, chosen_index
from wheelforge.wheel.tree import (
    find_dist_info,
    list_files,
    make_empty_folder,
    name_and_version,
    read_headers,
)

_LAYOUT = Layout("the split layout", "groups", "or use `layout: fat`")


@dataclass(frozen=True)
class _Build:
    """The unpacked wheel of one group."""

    name: str
    targets: tuple[Target, ...]
    tree: Path
    files: Mapping[str, Linkage | None]
    """All but the dist-info folder. None for a file that is not a dynamic ELF file."""

    @property
    def elf_files(self) -> dict[str, Linkage]:
        return {name: linkage for name, linkage in self.files.items() if linkage}


def merge(
    groups: Sequence[tuple[tuple[Target, ...], Path]], out: Path, *, stand_ins: Mapping[Gpu, Target]
) -> None:
    """Write the merged tree into `out`, a new or empty folder. The groups' trees stay as they are."""
    served = _served_gpus([targets for targets, _ in groups], stand_ins)
    builds = [_read_build(targets, tree) for targets, tree in groups]
    make_empty_folder(out)
    merge_dist_info({build.name: build.tree for build in builds}, out, _LAYOUT)
    split = _with_dependents(_differing_libraries(builds), builds)
    for build in builds:
        refuse_unloadable(build.tree, build.elf_files, split, _LAYOUT)

    for name in builds[0].files.keys() - split:
        copy_file(builds[0].tree / name, out / name)
    map_groups = []
    extensions = set()
    for build, gpus in zip(builds, served, strict=True):
        copies = _store_copies(build, split, out)
        map_groups.append(Group(build.name, build.targets, gpus, copies))
        for name, elf in build.elf_files.items():
            if elf.is_extension and name in split:
                extensions.add(name)
    project, _ = name_and_version(read_headers(out, "METADATA"))
    package = loader_package(project)
    add_hooks([out], package, extensions)
    add_entry_point(out, package)
    add_loader(out, package, split)
    split_map = SplitMap(project, tuple(map_groups), stand_ins)
    (out / package / MAP_FILE).write_text(split_map.to_json(), encoding="utf-8")


def _group_name(targets: Sequence[Target]) -> str:
    return "-".join(str(target).replace("_", "") for target in targets)


def _served_gpus(
    groups: Sequence[Sequence[Target]], stand_ins: Mapping[Gpu, Target]
) -> list[tuple[Gpu, ...]]:
    """For each group, the GPUs on which the loader picks it."""
    gpus = {*KNOWN_GPUS, *stand_ins}
    for targets in groups:
        gpus.update(target.gpu for target in targets)
    served: list[list[Gpu]] = [[] for _ in groups]
    for gpu in sorted(gpus):
        index = chosen_index(groups, gpu, stand_ins)
        if index is not None:
            served[index].append(gpu)
    for targets, group_gpus in zip(groups, served, strict=True):
        if not group_gpus:
            raise InputError(
                f"no GPU would load the group {_group_name(targets)}: another suits each of its GPUs as well "
                "or better. Take it out of `layout`"
            )
    return list(map(tuple, served))


def _read_build(targets: tuple[Target, ...], tree: Path) -> _Build:
    dist_info = f"{find_dist_info(tree).name}/"
    files = {}
    for name in list_files(tree):
        if not name.startswith(dist_info):
            files[name] = read_linkage(tree / name)
    return _Build(_group_name(targets), targets, tree, files)


def _differing_libraries(builds: Sequence[_Build]) -> set[str]:
    """The files that differ between groups, or that some group lacks. Each must be a shared library."""
    names: set[str] = set()
    for build in builds:
        names.update(build.files)
    differing = set()
    for name in names:
        if not identical([build.tree / name for build in builds]):
            differing.add(name)

    not_libraries = set()
    for build in builds:
        for name, elf in build.files.items():
            is_library = elf is not None and elf.is_library
            if name in differing and not is_library:
                not_libraries.add(name)
    if not_libraries:
        raise _LAYOUT.differ_error(sorted(not_libraries))
    return differing


def _with_dependents(split: set[str], builds: Sequence[_Build]) -> set[str]:
    """Whatever links a split library must name one copy of it, and so is split too.

    So is a library with the same file name in another folder, since DT_NEEDED cannot tell the two apart.
    """
    split_names = set(map(file_name, split))
    grown = set(split)
    for build in builds:
        for name, elf in build.elf_files.items():
            links_split_library = not split_names.isdisjoint(map(file_name, elf.needed))
            if links_split_library or file_name(name) in split_names:
                grown.add(name)
    if grown == split:
        return split
    return _with_dependents(grown, builds)


def _store_copies(build: _Build, split: set[str], out: Path) -> dict[str, str]:
    """Store this group's copies, relinked to one another. Returns each copy's path by its original path."""
    suffix = f".{build.name}"
    libraries = {name: elf for name, elf in build.elf_files.items() if name in split}
    library_names = set(map(file_name, libraries))
    linked_names: set[str] = set()
    for elf in libraries.values():
        linked_names.update(map(file_name, elf.needed))

    copies = {}
    for name, elf in libraries.items():
        copy = name + suffix
        copy_file(build.tree / name, out / copy)
        needed = {entry: entry + suffix for entry in elf.needed if file_name(entry) in library_names}
        relink(out / copy, needed, rename=file_name(name) in linked_names)
        copies[name] = copy
    return copies
