"""Reading a file for the check. Nothing that judges it opens it again."""

import base64
import contextlib
import hashlib
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from wheelforge.binary.inventory import Inventory, compilers_of
from wheelforge.binary.readers import native
from wheelforge.check.bundle.view import inventory_of_build
from wheelforge.check.contents import FileContents, Reader, dist_info_of, has_wheel_suffix, is_wheel
from wheelforge.check.host_code import HostLibrary, libraries_of, unimportable
from wheelforge.check.module_use import Use, uses_of
from wheelforge.cuda import Toolkit
from wheelforge.support.errors import InputError
from wheelforge.wheel.build_map import BuildMap, build_map_of
from wheelforge.wheel.contents import (
    Headers,
    RecordRow,
    WheelContents,
    contents_of,
    open_wheel,
    read_text_member,
)
from wheelforge.wheel.name import WheelName, escape

FindCuobjdump = Callable[[Toolkit | None], Path]
"""Gives a cuobjdump for the newest toolkit that made a file's code."""

_MAX_SOURCE = 2**20
_CHANGED_SUFFIX = re.compile(r"\.(?:whl.*|zip)$")
_OTHER_HASHES = ("sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")


def read_contents(
    path: Path, reader: Reader = "native", find_cuobjdump: FindCuobjdump | None = None
) -> FileContents:
    """Read a file's device code and, if it is a wheel, all else that a rule looks at."""
    inventory, disagreements = read_inventory(path, reader, find_cuobjdump)
    if not is_wheel(inventory):
        return FileContents(inventory, reader=reader, disagreements=disagreements)
    with open_wheel(path) as archive:
        wheel = contents_of(archive, path, _wheel_name(inventory, archive))
        actual_record = _actual_record(archive, wheel, inventory)
        build_map = build_map_of(archive, path)
        module_uses = _module_uses(archive, inventory, build_map)
    return FileContents(
        inventory,
        wheel=wheel,
        actual_record=actual_record,
        build_map=build_map,
        module_uses=module_uses,
        reader=reader,
        disagreements=disagreements,
    )


def read_inventory(
    path: Path,
    reader: Reader = "native",
    find_cuobjdump: FindCuobjdump | None = None,
    *,
    with_code_sizes: bool = False,
) -> tuple[Inventory, tuple[str, ...]]:
    """Read a file's device code with the chosen reader. Also returns where the two readers differ."""
    inventory = native.read_inventory(path, with_code_sizes=with_code_sizes)
    if reader == "native":
        return inventory, ()
    if find_cuobjdump is None:
        raise InputError(f"the reader {reader!r} needs a cuobjdump")
    from wheelforge.binary.readers import cuobjdump  # It imports subprocess, which is slow.

    newest_toolkit = max(compilers_of(inventory.binaries), default=None)
    dumped = cuobjdump.read_inventory(path, find_cuobjdump(newest_toolkit))
    if reader == "cuobjdump":
        return dumped, ()
    return inventory, cuobjdump.disagreements(inventory, dumped)


def _wheel_name(inventory: Inventory, archive: zipfile.ZipFile) -> WheelName:
    """Return the name under which a wheel would be installed: its file's, or else its dist-info's."""
    path = PurePath(inventory.path)
    dist_info = None if has_wheel_suffix(inventory) else dist_info_of(inventory)
    if dist_info is None:
        return WheelName.parse(path.name)

    project, _, version = dist_info.removesuffix(".dist-info").rpartition("-")
    # Many wheels were retagged by renaming, so what is left of the name in NAME.whl.1 or NAME.zip counts.
    with contextlib.suppress(InputError):
        name = WheelName.parse(_CHANGED_SUFFIX.sub(".whl", path.name))
        if escape(name.distribution) == escape(project):
            return name

    tags = Headers.parse(read_text_member(archive, f"{dist_info}/WHEEL")).all("Tag")
    try:
        return WheelName.parse(f"{escape(project)}-{version}-{_compressed(tags)}.whl")
    except InputError:
        raise InputError(
            f"{path}: it is a wheel, but {dist_info} does not tell its version and tags. "
            "Give the file its name back: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        ) from None


def _compressed(tags: tuple[str, ...]) -> str:
    """Join tags as a file name writes them: `py2.py3-none-any`."""
    rows = [tag.split("-") for tag in tags]
    columns = []
    for values in zip(*rows, strict=False):
        columns.append(".".join(sorted(set(values))))
    return "-".join(columns)


def _libraries(inventory: Inventory, build_map: BuildMap | None) -> list[HostLibrary]:
    if build_map is None or not build_map.is_bundle:
        return libraries_of(inventory, build_map)
    libraries = []
    for build in build_map.builds:
        libraries += libraries_of(inventory_of_build(inventory, build_map, build), build.split)
    return libraries


def _module_uses(
    archive: zipfile.ZipFile, inventory: Inventory, build_map: BuildMap | None
) -> dict[str, Use]:
    """Find how the wheel's Python code loads each library that cannot be imported.

    The sources are read only if there is such a library.
    """
    modules: dict[str, list[str]] = {}
    for library in unimportable(_libraries(inventory, build_map)):
        if library.module:
            modules.setdefault(library.module, []).extend(library.init_functions)
    if not modules:
        return {}
    return uses_of(modules, _python_sources(archive, inventory, build_map.originals if build_map else {}))


def _python_sources(
    archive: zipfile.ZipFile, inventory: Inventory, originals: dict[str, str]
) -> Iterator[tuple[str, bytes]]:
    # What the reader could not unpack has no digest, and is reported as unreadable.
    for member in inventory.digests:
        if originals.get(member, member).endswith(".py") and inventory.sizes[member] < _MAX_SOURCE:
            yield member, read_text_member(archive, member)


def _actual_record(
    archive: zipfile.ZipFile, wheel: WheelContents, inventory: Inventory
) -> dict[str, RecordRow]:
    """Make the RECORD rows that the members really have.

    The readers hash members as they go. Only for another hash than SHA-256 is one inflated again.
    """
    algorithms = {}
    for row in wheel.record or ():
        algorithms[row.path] = row.hash.partition("=")[0]
    rows = {}
    for member, sha256 in inventory.digests.items():
        algorithm = algorithms.get(member, "sha256")
        if algorithm in _OTHER_HASHES:
            with archive.open(member) as file:
                digest = hashlib.file_digest(file, algorithm).digest()  # type: ignore[call-overload]
        else:
            algorithm = "sha256"
            digest = bytes.fromhex(sha256)
        encoded = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        rows[member] = RecordRow(member, f"{algorithm}={encoded}", str(inventory.sizes[member]))
    return rows
