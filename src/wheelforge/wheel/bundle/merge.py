"""The wheels of several cells become one bundle.

What all builds share is kept once. A library or Python file that differs is kept once for each content, in
its own folder, with the name of the first build that has it as a suffix.
"""

import calendar
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelforge.cuda.libraries import library_for
from wheelforge.wheel.archive import unpack
from wheelforge.wheel.bundle.bundle_map import Build, BundleMap
from wheelforge.wheel.bundle.libraries import ElfFiles, Libraries
from wheelforge.wheel.bundle.metadata import merged_metadata
from wheelforge.wheel.contents import open_wheel
from wheelforge.wheel.linkage import file_name, read_linkage
from wheelforge.wheel.merging import (
    Layout,
    identical,
    in_data_folder,
    merge_dist_info,
    move_file,
    refuse_unloadable,
)
from wheelforge.wheel.relabel import relabel, remove_label
from wheelforge.wheel.runtime.formats import BUNDLE_FILE
from wheelforge.wheel.runtime.hooks import add_entry_point, add_hooks, add_loader, loader_package, python_stub
from wheelforge.wheel.split.split_map import read_split_map
from wheelforge.wheel.tree import (
    find_dist_info,
    list_files,
    make_empty_folder,
    name_and_version,
    read_headers,
)

_LAYOUT = Layout("a bundle", "builds", "or take out `bundle`", "shared libraries and Python modules")


@dataclass(frozen=True)
class CellWheel:
    path: Path
    local_label: str
    build: Build
    """Without what is read from the wheel: its libraries, files and split map."""


def merge(wheels: Sequence[CellWheel], scratch: Path, *, local: str = "", name_suffix: str = "") -> Path:
    """Returns the bundle, unpacked, in `scratch`. It does not depend on the order of the wheels."""
    wheels = sorted(wheels, key=lambda wheel: (wheel.build.cuda, wheel.build.name))
    out = scratch / "bundle"
    make_empty_folder(out)
    trees = {wheel.build.name: scratch / wheel.build.name for wheel in wheels}
    builds = [_unpack_build(wheel, trees[wheel.build.name]) for wheel in wheels]
    elf_files = {name: _elf_files(tree) for name, tree in trees.items()}
    builds = [replace(build, libraries=_nvidia_libraries(build, elf_files[build.name])) for build in builds]

    metadata = merged_metadata(builds, [read_headers(tree, "METADATA") for tree in trees.values()])
    project, _ = name_and_version(metadata)
    package = loader_package(project)
    for tree in trees.values():
        (find_dist_info(tree) / "METADATA").write_bytes(bytes(metadata))
        add_entry_point(tree, package)
    merge_dist_info(trees, out, _LAYOUT)

    libraries = Libraries(elf_files)
    builds = [replace(build, files=libraries.copies(build.name)) for build in builds]
    placeholders = BundleMap(project, tuple(builds)).placeholders
    _refuse_what_cannot_vary(builds, elf_files, placeholders)
    extensions = _extensions(elf_files, placeholders)
    add_hooks(trees.values(), package, extensions)
    sources = _store_other_files(builds, trees, out, package)
    libraries.store_copies(out)
    add_loader(out, package, placeholders)

    relabel(out, local=local, name_suffix=name_suffix)
    builds = [replace(build, files={**build.files, **sources[build.name]}) for build in builds]
    bundle_map = BundleMap(read_headers(out, "METADATA").get("Name"), tuple(builds))
    (out / package / BUNDLE_FILE).write_text(bundle_map.to_json(), encoding="utf-8")
    for tree in trees.values():
        shutil.rmtree(tree)
    return out


def epoch_of(wheel: Path) -> int:
    """The time that `pack` gave its files."""
    with open_wheel(wheel) as archive:
        return max(calendar.timegm(info.date_time) for info in archive.infolist())


def _unpack_build(wheel: CellWheel, tree: Path) -> Build:
    """A split wheel gives up its loader and its placeholders: the bundle's take their place."""
    split = read_split_map(wheel.path)
    unpack(wheel.path, tree)
    remove_label(tree, wheel.local_label)
    if split:
        shutil.rmtree(tree / loader_package(split.project))
        for group in split.groups:
            for placeholder in group.files:
                (tree / placeholder).unlink(missing_ok=True)
    return replace(wheel.build, split=split)


def _project_files(tree: Path) -> list[str]:
    dist_info = f"{find_dist_info(tree).name}/"
    return [name for name in list_files(tree) if not name.startswith(dist_info)]


def _elf_files(tree: Path) -> ElfFiles:
    linkages = {}
    for name in _project_files(tree):
        if linkage := read_linkage(tree / name):
            linkages[name] = linkage
    return ElfFiles(tree, linkages)


def _nvidia_libraries(build: Build, files: ElfFiles) -> dict[str, str]:
    carried = set(map(file_name, files.linkages))
    folders = {}
    for linkage in files.linkages.values():
        for soname in set(linkage.needed) - carried:
            if library := library_for(soname):
                folders[soname] = library.folder(build.cuda)
    return folders


def _refuse_what_cannot_vary(
    builds: Sequence[Build], elf_files: dict[str, ElfFiles], placeholders: set[str]
) -> None:
    for build in builds:
        files = elf_files[build.name]
        if programs := [name for name in build.files if not files.linkages[name].is_library]:
            raise _LAYOUT.differ_error([f"{name} (a program, or what it links)" for name in programs])
        refuse_unloadable(files.tree, files.linkages, placeholders.intersection(build.files), _LAYOUT)


def _extensions(elf_files: dict[str, ElfFiles], placeholders: set[str]) -> set[str]:
    """The placeholders that stand for extension modules. A split build's copies have their group's suffix."""
    extensions = set()
    for files in elf_files.values():
        for name, linkage in files.linkages.items():
            if linkage.is_extension:
                extensions |= placeholders & {name, name.rpartition(".")[0]}
    return extensions


def _store_other_files(
    builds: Sequence[Build], trees: dict[str, Path], out: Path, package: str
) -> dict[str, dict[str, str]]:
    """All but the libraries that vary. Returns each build's copies of the Python files that differ."""
    names: set[str] = set()
    for build in builds:
        names.update(set(_project_files(trees[build.name])).difference(build.files))
    differing = {name for name in names if not identical([tree / name for tree in trees.values()])}
    if refused := [name for name in sorted(differing) if not name.endswith(".py") or in_data_folder(name)]:
        raise _LAYOUT.differ_error(refused)

    for name in names - differing:
        move_file(trees[builds[0].name] / name, out / name)
    copies: dict[str, dict[str, str]] = {build: {} for build in trees}
    for name in differing:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(python_stub(package, name), encoding="utf-8")
        first_with: dict[bytes, str] = {}
        for build_name, tree in trees.items():
            if (tree / name).is_file():
                source = (tree / name).read_bytes()
                copy = f"{name}.{first_with.setdefault(source, build_name)}"
                (out / copy).write_bytes(source)
                copies[build_name][name] = copy
    return copies
