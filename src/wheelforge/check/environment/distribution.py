"""The distributions of an environment, and reading their binaries."""

import os
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.binary.readers import native
from wheelforge.check.contents import FileContents
from wheelforge.check.read import read_contents
from wheelforge.check.result import Finding
from wheelforge.support.errors import InputError
from wheelforge.wheel.build_map import build_map_among

_LOADED_FILE = re.compile(r"\.(?:so(?:\.[0-9]+)*|pyd|dll|cubin|fatbin|ptx)$")
# Nine files in ten. Opening them would take longer than reading the binaries.
_SOURCE_SUFFIXES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh")
_WORKERS = min(os.cpu_count() or 1, 4)


def unread_files(fact: str, reason: str) -> Finding:
    """Make the finding for files of a distribution that could not be found or read."""
    return Finding("unreadable", f"{reason}\nIt may hold GPU code, so it cannot pass.", facts=(fact,))


@dataclass(eq=False)
class Distribution:
    """A Python distribution or a conda package. Its files go by the names that they have in a wheel."""

    name: str
    version: str
    """Empty for files that no metadata describes."""
    path: Path
    """Its metadata, or its wheel."""
    is_wheel: bool = False
    requires: tuple[str, ...] = ()
    files: dict[str, Path] = field(default_factory=dict)
    """Where each file is. Empty for a wheel."""
    unread: list[Finding] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".rstrip()


@dataclass
class Environment:
    """The distributions that are checked together."""

    source: str
    """The path or the requirements files, as the user named them."""
    distributions: list[Distribution] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was read in another way than usual, or not at all."""
    library_folders: tuple[Path, ...] = ()
    """The folders that its interpreter has the dynamic linker search."""


def is_named_as_binary(name: str) -> bool:
    """Whether the name is that of a file which a program loads: a library, or device code."""
    return _LOADED_FILE.search(name) is not None


class Read(NamedTuple):
    """A distribution, with what was read from its files."""

    distribution: Distribution
    contents: FileContents
    links: dict[str, Path]
    """The files that are only another name for one that is read, each with that one's real path."""
    absent: list[str]
    """Listed files that are gone or are broken links, and are not named as binaries."""


def read_distribution(distribution: Distribution, listed_files: Collection[Path]) -> Read:
    """Read a distribution's wheel, or else its installed files.

    `listed_files` are those of the whole environment. A link to one of them is not read a second time.
    """
    if distribution.is_wheel:
        return _read_wheel(distribution)
    sizes = {}
    links = {}
    absent = []
    unread = []
    to_read: dict[Path, str] = {}
    for name, path in distribution.files.items():
        try:
            sizes[name] = path.stat().st_size
        except OSError as error:
            is_gone = isinstance(error, FileNotFoundError) or os.path.islink(path)  # noqa: PTH114
            if is_named_as_binary(name) or not (is_gone or name.endswith(_SOURCE_SUFFIXES)):
                unread.append(Binary(name, "other", problems=(_why_unread(path, error),)))
            elif not name.endswith(".pyc"):
                absent.append(name)
            continue
        if name.endswith(_SOURCE_SUFFIXES) or not path.is_file():
            continue
        real = path.resolve() if path.is_symlink() else path
        if real in to_read or (real != path and real in listed_files):
            links[name] = real
            del sizes[name]
        else:
            to_read[real] = name

    binaries = [*_read_files(to_read, sizes), *unread]
    # Without the installer's mark, the check takes these files for what they are: a wheel's.
    sizes.pop(f"{distribution.path.name}/INSTALLER", None)
    inventory = Inventory(str(distribution.path), sum(sizes.values()), tuple(binaries), sizes=sizes)
    try:
        build_map = build_map_among(
            sizes, lambda name: distribution.files[name].read_bytes(), distribution.path
        )
    except (InputError, OSError) as error:
        distribution.unread.append(unread_files("refused", str(error)))
        build_map = None
    contents = FileContents(inventory, build_map=build_map)
    return Read(distribution, _without_stubs(contents), links, absent)


def _read_wheel(distribution: Distribution) -> Read:
    try:
        contents = read_contents(distribution.path)
    except InputError as error:
        distribution.unread.append(unread_files("refused", str(error)))
        return Read(distribution, FileContents(Inventory(str(distribution.path), 0, ())), {}, [])
    if contents.wheel:
        distribution.name = contents.wheel.metadata.get("Name") or distribution.name
        distribution.requires = contents.requires
    # How a wheel is packed and tagged is its maker's concern. Here it counts as it would when installed.
    return Read(distribution, _without_stubs(replace(contents, wheel=None, actual_record={})), {}, [])


def _why_unread(path: Path, error: OSError) -> str:
    if os.path.islink(path):  # noqa: PTH114
        return f"it is a broken link to {path.readlink()}"
    if isinstance(error, FileNotFoundError):
        return "the installer lists it, but it is gone"
    return f"it cannot be read: {error.strerror}"


def _read_files(names: dict[Path, str], sizes: dict[str, int]) -> list[Binary]:
    # The largest first, so that no core idles at the end.
    paths = sorted(names, key=lambda path: sizes[names[path]], reverse=True)
    binaries = []
    pool = ThreadPoolExecutor(_WORKERS)
    try:
        for found in pool.map(lambda path: _read_file(names[path], path), paths):
            binaries += found
    finally:
        pool.shutdown(cancel_futures=True)
    return sorted(binaries, key=lambda binary: binary.path)


def _read_file(name: str, path: Path) -> list[Binary]:
    try:
        return native.read_installed(name, path)
    except (InputError, OSError) as error:
        reason = str(error).removeprefix(f"{path}: ")
        return [Binary(name, "other", problems=(f"it cannot be read: {reason}",))]


def _without_stubs(contents: FileContents) -> FileContents:
    """Drop the libraries in a toolkit's `stubs` folder. They are for the linker, and have no code."""
    binaries = contents.inventory.binaries
    in_stubs = {binary.path for binary in binaries if Path(binary.path).parent.name == "stubs"}
    return contents.without(in_stubs - {each.path for each in binaries if each.fatbins or each.problems})
