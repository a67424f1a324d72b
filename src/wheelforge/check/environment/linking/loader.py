"""Resolving a library's name within the environment, as the dynamic linker would."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from wheelforge.check import manylinux
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.linking.library import SharedLibrary
from wheelforge.check.environment.read import Read


class Loader:
    """All shared libraries of an environment, by distribution, location and name."""

    def __init__(self) -> None:
        self._by_distribution: dict[Distribution, list[SharedLibrary]] = defaultdict(list)
        self._by_location: dict[Path, SharedLibrary] = {}
        self._locations_by_name: dict[str, list[Path]] = defaultdict(list)
        self._link_targets: dict[Path, Path] = {}

    def add(self, read: Read) -> None:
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
                if not manylinux.SYSTEM_LIBRARY.fullmatch(name):
                    found += [supplier for supplier in self.suppliers(each, name) if supplier not in found]
        return found[1:]

    def _at(self, locations: Iterable[Path]) -> list[SharedLibrary]:
        found = []
        for location in locations:
            library = self._by_location.get(self._link_targets.get(location, location))
            if library and library not in found:
                found.append(library)
        return found
