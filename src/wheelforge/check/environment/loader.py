"""Resolving a library's name without loading it: within the environment, or else on this machine."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from wheelforge.binary.byte_range import ByteRange, DamageError, StreamBlocks
from wheelforge.binary.formats import elf
from wheelforge.binary.formats.elf import DynamicTables
from wheelforge.binary.formats.zipped import Zip
from wheelforge.binary.inventory import Binary
from wheelforge.binary.limits import Budget
from wheelforge.check.environment.distribution import Distribution, Read
from wheelforge.check.host_code import SYSTEM_LIBRARY, installed_path
from wheelforge.check.vendor import is_nvidia_name
from wheelforge.cuda.libraries import library_for

_TORCH_LIBRARY = re.compile(r"lib(?:torch(?:_(?:cpu|cuda\w*|python|nvshmem))?|c10(?:_cuda)?)\.so")
# Where wheels would be, had they been installed together.
_SITE_OF_WHEELS = "/nowhere/lib/python3/site-packages"
LOADER_CACHE = Path("/etc/ld.so.cache")
DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


@dataclass(frozen=True, eq=False)
class SharedLibrary:
    """An ELF library of a distribution. Its symbols are read when first needed."""

    distribution: Distribution
    binary: Binary

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.binary.path).name

    @cached_property
    def names(self) -> set[str]:
        """Its file name and its soname: once a package has loaded the file by its path, both are taken."""
        return {self.file_name, self.binary.soname or self.file_name}

    def is_hidden_from(self, other: "SharedLibrary") -> bool:
        """Whether this is a vendored copy whose soname the other library cannot count on.

        A repair tool's copy may keep its soname, but that name is free until the copy is loaded. So only the
        copies beside it, and a library that also links it by its new name, can count on it.
        """
        folder = self.binary.path.partition("/")[0]
        if not folder.endswith(".libs") or len(self.names) == 1:
            return False
        return not other.binary.path.startswith(f"{folder}/") and self.file_name not in other.binary.needed

    @property
    def stem(self) -> str:
        """Its name without any version, such as `libcudart`."""
        return self.file_name.partition(".")[0]

    @cached_property
    def c_prefix(self) -> re.Pattern[str] | None:
        """How the functions of one of NVIDIA's libraries start, such as `cublasS` in `cublasSgemm`."""
        if not any(map(is_cuda_library, self.names)):
            return None
        word = "cuda" if self.stem == "libcudart" else self.stem.removeprefix("lib")
        return re.compile(rf"(?:__)?{re.escape(word)}[A-Z]")

    @cached_property
    def location(self) -> Path:
        """Where it is installed, or for a wheel where it would be."""
        if self.distribution.is_wheel:
            return Path(_SITE_OF_WHEELS, installed_path(self.binary.path))
        return self.distribution.files[self.binary.path]

    @cached_property
    def tables(self) -> DynamicTables:
        tables = self._read_tables()
        if tables is None:  # It had them when it was first read.
            raise DamageError("it has no dynamic section")
        return tables

    def _read_tables(self) -> DynamicTables | None:
        if not self.distribution.is_wheel:
            with self.location.open("rb") as file:
                return elf.read_dynamic_tables(ByteRange.of_file(file))
        with self.distribution.path.open("rb") as file:
            wheel = Zip(file, Budget(self.distribution.path.stat().st_size))
            member = next(member for member in wheel.members if member.filename == self.binary.path)
            stream = wheel.blocks(member)
            blocks = StreamBlocks(stream, again=lambda: wheel.blocks(member))
            with contextlib.closing(stream), contextlib.closing(blocks):
                return elf.read_dynamic_tables(ByteRange(blocks, member.file_size))

    @cached_property
    def exports(self) -> frozenset[str]:
        return self.tables.exports()

    @cached_property
    def versions(self) -> frozenset[str]:
        """The symbol versions that it defines."""
        return self.tables.versions()

    @cached_property
    def search_folders(self) -> list[Path]:
        """The folders of its RUNPATH or RPATH, without those that depend on the working directory."""
        folders = []
        for entry in self.tables.search_path:
            folder = entry.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", str(self.location.parent))
            if folder.startswith("/") or "ORIGIN" in entry:
                folders.append(Path(os.path.normpath(folder)))
        return folders


def is_torch_library(name: str) -> bool:
    return _TORCH_LIBRARY.fullmatch(name) is not None


def is_cuda_library(name: str) -> bool:
    """Whether it is one of NVIDIA's libraries that does not come with the driver."""
    return library_for(name) is not None or is_nvidia_name(name)


class Loader:
    """All shared libraries of an environment, by distribution, location and name."""

    def __init__(self, reads: Iterable[Read]) -> None:
        self._by_distribution: dict[Distribution, list[SharedLibrary]] = defaultdict(list)
        self._by_location: dict[Path, SharedLibrary] = {}
        self._locations_by_name: dict[str, list[Path]] = defaultdict(list)
        self._link_targets: dict[Path, Path] = {}
        for read in reads:
            self._add(read)

    def _add(self, read: Read) -> None:
        """Register a distribution's libraries, and the links to them."""
        for binary in read.contents.inventory.binaries:
            is_installed_file = "!" not in binary.path and not binary.problems
            if binary.format == "elf" and binary.linking.is_library and is_installed_file:
                library = SharedLibrary(read.distribution, binary)
                self._by_distribution[read.distribution].append(library)
                self._by_location[library.location] = library
                self._by_location.setdefault(library.location.resolve(), library)
                for name in library.names:
                    self._locations_by_name[name].append(library.location)
        for name, target in read.links.items():
            location = read.distribution.files[name]
            self._link_targets[location] = target
            self._locations_by_name[location.name].append(location)

    @property
    def distributions(self) -> list[Distribution]:
        return list(self._by_distribution)

    def libraries_of(self, distribution: Distribution) -> list[SharedLibrary]:
        return self._by_distribution.get(distribution, [])

    def named_like(self, stem: str) -> list[SharedLibrary]:
        """List the libraries with this stem, such as `libcudart`, of any version."""
        found = []
        for name, locations in self._locations_by_name.items():
            if name.partition(".so")[0] == stem:
                found += self._at(locations)
        return found

    def suppliers(self, library: SharedLibrary, name: str) -> list[SharedLibrary]:
        """List the libraries that may supply a name to this library.

        The one on its search path comes first; else its distribution's; else any, since packages preload
        them.
        """
        candidates = []
        for candidate in self._at(self._locations_by_name.get(name, ())):
            is_hidden = name != candidate.file_name and candidate.is_hidden_from(library)
            if candidate.binary.machine == library.binary.machine and not is_hidden:
                candidates.append(candidate)
        if len(candidates) <= 1:
            return candidates
        for found in self._at(folder / name for folder in library.search_folders):
            if found in candidates:
                return [found]
        return [each for each in candidates if each.distribution is library.distribution] or candidates

    def loaded_with(self, library: SharedLibrary) -> list[SharedLibrary]:
        """List all that a library links, directly or not, without the C and C++ runtimes."""
        found = [library]
        for each in found:
            for name in each.binary.needed:
                if not SYSTEM_LIBRARY.fullmatch(name):
                    found += [supplier for supplier in self.suppliers(each, name) if supplier not in found]
        return found[1:]

    def _at(self, locations: Iterable[Path]) -> list[SharedLibrary]:
        found = []
        for location in locations:
            library = self._by_location.get(self._link_targets.get(location, location))
            if library and library not in found:
                found.append(library)
        return found


def find_on_host(name: str, machine: str | None, first_folders: Iterable[Path]) -> Path | None:
    """Search these folders, LD_LIBRARY_PATH, ldconfig's cache and the default folders for a library."""
    folders = [*first_folders]
    for entry in re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", "")):
        if entry:
            folders.append(Path(entry))
    candidates = [folder / name for folder in folders]
    candidates += _cached(name)
    candidates += [Path(folder, name) for folder in DEFAULT_FOLDERS]
    for path in candidates:
        if path.parent.name != "stubs" and _machine_of(path) == machine:
            return path
    return None


def _cached(name: str) -> list[Path]:
    """List the library's paths in ldconfig's cache. Each of its formats ends in a table of paths."""
    if not LOADER_CACHE.is_file():
        return []
    paths = re.findall(rb"(/[ -~]*/%s)\0" % re.escape(os.fsencode(name)), LOADER_CACHE.read_bytes())
    return [Path(os.fsdecode(path)) for path in paths]


def _machine_of(path: Path) -> str:
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return elf.read_layout(ByteRange.of_file(file)).machine or ""
    except (OSError, DamageError):
        return ""
