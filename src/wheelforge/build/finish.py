"""From the engine's repaired wheels to the cell's wheel: search paths, requirements, label and layout."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from wheelforge.cuda.libraries import LIBRARIES, matches
from wheelforge.plan.cell import Cell
from wheelforge.support.errors import BuildError, InputError
from wheelforge.toolchain.libraries import TORCH_SONAMES, library_requirements
from wheelforge.wheel.archive import pack, unpack
from wheelforge.wheel.linkage import Linkage, file_name, read_linkage, set_search_path
from wheelforge.wheel.merge import merge_groups
from wheelforge.wheel.metadata import relabel
from wheelforge.wheel.name import WheelName, glibc_of
from wheelforge.wheel.tree import installed_path, list_files

_NEWEST_GLIBC = (2, 28)


def finish(
    cell: Cell,
    wheels: Sequence[Path],
    folder: Path,
    versions: Mapping[str, str],
    torch: Sequence[str],
    epoch: int,
) -> Path:
    """Make the cell's wheel in `folder`, of the repaired wheel of each of its builds.

    `versions` are those of the toolchain's packages, and `torch` is the requirement on torch, if any.
    """
    trees = []
    needed: set[str] = set()
    for number, wheel in enumerate(wheels):
        glibcs = filter(None, map(glibc_of, WheelName.parse(wheel.name).platforms))
        if not any(glibc <= _NEWEST_GLIBC for glibc in glibcs):
            raise BuildError(
                f"{wheel.name} is not manylinux_2_28 or older: `repair-wheel-command` must call auditwheel"
            )
        tree = folder / f"tree-{number}"
        trees.append(tree)
        unpack(wheel, tree)
        needed |= _link_to_other_wheels(cell, tree)
    if not cell.torch:
        _refuse_unpinned_torch(needed, versions.get("torch"))
    tree = trees[0]
    if cell.split:
        tree = folder / "merged"
        groups = [(spec.targets, built) for spec, built in zip(cell.build_specs, trees, strict=True)]
        merge_groups(groups, tree, stand_ins=cell.stand_ins)
    requires = library_requirements(cell, sorted(_libraries_among(needed)), versions)
    relabel(tree, local=cell.local_label, name_suffix=cell.name_suffix, requires=[*requires, *torch])
    return pack(tree, folder, epoch=epoch)


def _link_to_other_wheels(cell: Cell, tree: Path) -> set[str]:
    """Point each library's RPATH at NVIDIA's and torch's wheels, and at no folder of this machine.

    Returns the sonames that the libraries need.
    """
    names = list_files(tree)
    needed: set[str] = set()
    for name in names:
        linkage = read_linkage(tree / name)
        if linkage is None:
            continue
        # CMake installs libraries with another mode on Debian, so the engines would differ.
        (tree / name).chmod(0o755)
        wanted = _search_path(cell, name, linkage)
        if wanted != linkage.search_path:
            set_search_path(tree / name, wanted)
        needed.update(linkage.needed)
    # A wheel that brings its own libtorch needs no other.
    return needed - _torch_among(map(file_name, names))


def _search_path(cell: Cell, name: str, linkage: Linkage) -> tuple[str, ...]:
    """Return the library's own relative RPATH entries, then the folders of the wheels that it links to."""
    entries = [entry for entry in linkage.search_path if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
    folders = []
    if cell.toolkit:
        folders += [LIBRARIES[key].folder(cell.toolkit) for key in _libraries_among(linkage.needed)]
    if _torch_among(linkage.needed):
        folders.append("torch/lib")
    for folder in folders:
        entries.append(f"$ORIGIN/{os.path.relpath(folder, installed_path(name).parent)}")
    return tuple(dict.fromkeys(entries))


def _torch_among(sonames: Iterable[str]) -> set[str]:
    return {soname for soname in sonames if matches(soname, TORCH_SONAMES)}


def _libraries_among(sonames: Collection[str]) -> list[str]:
    found = []
    for key, library in LIBRARIES.items():
        if any(matches(soname, library.sonames) for soname in sonames):
            found.append(key)
    return found


def _refuse_unpinned_torch(needed: Collection[str], built_with: str | None) -> None:
    """Refuse a wheel that links torch. Only `torch` in the matrix would give it its pin and label."""
    linked = sorted(_torch_among(needed))
    if linked:
        release = built_with.partition("+")[0] if built_with else "VERSION"
        raise InputError(
            f"the wheel links torch ({', '.join(linked)}), but the matrix has no `torch`, so nothing would "
            f"tie the wheel to the torch that it was built against: add `torch: {release}`"
        )
