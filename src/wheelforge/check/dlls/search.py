"""Windows' search for the DLLs that a library imports, as Python 3.8 and later set it up.

A DLL that is loaded already wins. Then come the folder of the library that Python loads, Python's own, those
that `os.add_dll_directory` has added, and System32. PATH is not searched.
"""

import contextlib
import enum
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from wheelforge.check.dlls import names
from wheelforge.check.dlls.dll import Dll, dlls_of, in_use, with_linked
from wheelforge.check.dlls.sources import LoadingCode
from wheelforge.check.environment.distribution import Distribution, Read
from wheelforge.check.loader.files import Files, SharedLibrary
from wheelforge.check.loader.preloads import required_projects
from wheelforge.check.loader.python_code import PythonCode
from wheelforge.wheel.name import escape


class Reach(enum.IntEnum):
    """Whether Windows would find a DLL that is installed, in rising order."""

    NEVER = 0
    AFTER_ITS_PACKAGE = 1
    """Only if the program happens to import the package that has it first."""
    BY_PYTHON_CODE = 2
    """Python code adds folders or loads libraries, and so probably this one."""
    ALWAYS = 3


class HostCopy(NamedTuple):
    """A DLL that lies on this machine, and in no distribution."""

    path: Path
    variable: str | None = None
    """CUDA_PATH or PATH, which only Python code can bring into the search. None for a searched folder."""


class DllSearch:
    """All DLLs of an environment, and which of them Windows would find for which library."""

    def __init__(self, reads: Sequence[Read]) -> None:
        self.dlls = {read.distribution: dlls_of(read.contents.inventory) for read in reads}
        self.owners: dict[Dll, Distribution] = {}
        self._by_name: dict[str, list[Dll]] = defaultdict(list)
        self.python = PythonCode(Files(reads))
        self._code = {each: LoadingCode(sources) for each, sources in self.python.sources.items()}
        self._conda_prefixes = {each.path.parent.parent for each in self.dlls if _is_conda_package(each)}
        for distribution, dlls in self.dlls.items():
            for dll in dlls:
                self.owners[dll] = distribution
                self._by_name[dll.name].append(dll)

    def find(self, name: str, importer: Dll) -> tuple[Reach, list[Dll]]:
        """Return the installed copies of a DLL that are best within a library's reach, its own first."""
        copies = [dll for dll in self._by_name.get(name.lower(), ()) if dll.can_supply(name, importer)]
        copies.sort(key=lambda dll: self.owners[dll] is not self.owners[importer])
        if beside := [dll for dll in copies if dll.folder == importer.folder]:
            return Reach.ALWAYS, beside
        # These need no look at any Python code.
        if searched := [dll for dll in copies if self._is_in_searched_folder(dll, importer)]:
            return Reach.ALWAYS, searched
        reaches = {dll: self._reach_by_code(dll, importer) for dll in copies}
        best = max(reaches.values(), default=Reach.NEVER)
        return best, [dll for dll in copies if reaches[dll] == best]

    @cached_property
    def imported_by_gpu_code(self) -> set[Dll]:
        """The DLLs that some GPU distribution is sure to load from another distribution."""
        waiting = []
        for dlls in self.dlls.values():
            if any(dll.concerns_gpus for dll in dlls):
                waiting += [(dll, False) for dll in in_use(dlls)]
        found = set()
        while waiting:
            importer, is_from_outside = waiting.pop()
            for name, _ in importer.imports():
                reach, copies = self.find(name, importer)
                if reach is Reach.NEVER or copies[0] in found:
                    continue
                if is_from_outside or self.owners[copies[0]] is not self.owners[importer]:
                    found.add(copies[0])
                    waiting.append((copies[0], True))
        return found

    def imported_at_start(self, distribution: Distribution) -> list[Dll]:
        """List the extension modules that importing the distribution's packages is sure to load."""
        dlls = {
            SharedLibrary(dll.binary, dll.binary.path, distribution): dll for dll in self.dlls[distribution]
        }
        return [dlls[module] for module in self.python.startup(distribution, dlls).modules]

    def other_versions(self, name: str) -> list[Dll]:
        """List the installed DLLs whose name differs from this one only in its numbers."""
        stem = names.stem_of(name)
        return [dll for dll in self.owners if dll.name != name.lower() and names.stem_of(dll.name) == stem]

    def find_on_host(self, name: str) -> HostCopy | None:
        """Look in conda's folders, System32, CUDA_PATH and PATH."""
        searched = [prefix / "Library/bin" for prefix in sorted(self._conda_prefixes)]
        if sys.platform == "win32":
            searched.append(Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32"))
        if found := _file_in(searched, name):
            return HostCopy(found)
        toolkit = os.environ.get("CUDA_PATH")
        if toolkit and (found := _file_in([Path(toolkit, "bin"), Path(toolkit, "bin/x64")], name)):
            return HostCopy(found, "CUDA_PATH")
        folders = [Path(entry) for entry in os.environ.get("PATH", "").split(os.pathsep) if entry]
        if found := _file_in(folders, name):
            return HostCopy(found, "PATH")
        return None

    def reaches_host(self, copy: HostCopy, importer: Dll) -> bool:
        """Whether a DLL on this machine would be found for the library."""
        if copy.variable is None or self._is_loaded_by_others(importer):
            return True
        own = self.owners[importer]
        if self._code[own].may_load(copy.path.name) or self._code[own].searches_path:
            return True
        required = [self._code[each] for each in self._required_by(own)]
        return any(code.adds_folders and code.mentions("CUDA_PATH") for code in required)

    def _is_in_searched_folder(self, dll: Dll, importer: Dll) -> bool:
        owner = self.owners[dll]
        if _is_conda_package(owner) and dll.folder.partition("/")[0] in ("library", "."):
            return True  # conda's Python adds these.
        if owner is not self.owners[importer]:
            return False
        if dll.folder.endswith(".libs"):
            return True  # delvewheel has the package add it.
        # A module's folder serves all that the module brings in, and what is loaded stays loaded.
        modules = [each for each in self.dlls[owner] if each.is_module and each.folder == dll.folder]
        return dll in with_linked(modules, self.dlls[owner])

    def _reach_by_code(self, dll: Dll, importer: Dll) -> Reach:
        own, supplier = self.owners[importer], self.owners[dll]
        if self._is_loaded_by_others(importer) or self._code[own].may_load(dll.name):
            return Reach.BY_PYTHON_CODE
        required = self._required_by(own)
        if supplier is not own and self._loads_its_own(supplier, dll):
            # To use another project's own library, a package imports that project, required or not.
            is_imported = supplier in required or not names.is_nvidia(dll.name) or self._links(own, supplier)
            return Reach.BY_PYTHON_CODE if is_imported else Reach.AFTER_ITS_PACKAGE
        package = dll.folder.partition("/")[0]
        for code in (self._code[each] for each in required):
            if code.adds_folders and (code.mentions(f'"{package}"') or code.mentions(f"'{package}'")):
                return Reach.BY_PYTHON_CODE
        return Reach.NEVER

    def _is_loaded_by_others(self, dll: Dll) -> bool:
        """Whether another package loads it and sets up the search, as with NVIDIA's wheels."""
        return not dll.is_module and self.python.sources[self.owners[dll]].is_empty

    def _loads_its_own(self, distribution: Distribution, dll: Dll) -> bool:
        """Whether importing the distribution makes its DLL available to others."""
        if dll.is_module or dll.folder.endswith(".libs"):
            return True
        dlls = self.dlls[distribution]
        is_linked = dll in with_linked((each for each in dlls if each.is_module), dlls)
        return is_linked or self._code[distribution].may_load(dll.name)

    def _links(self, distribution: Distribution, other: Distribution) -> bool:
        """Whether a distribution imports any DLL of the other that is not NVIDIA's."""
        theirs = [dll for dll in self.dlls[other] if not names.is_nvidia(dll.name)]
        theirs = [dll for dll in theirs if not names.is_granted(dll.name)]
        return any(own.links(dll) for own in self.dlls[distribution] for dll in theirs)

    def _required_by(self, distribution: Distribution) -> list[Distribution]:
        projects = required_projects(distribution)
        return [each for each in self.dlls if escape(each.name) in projects]


def _is_conda_package(distribution: Distribution) -> bool:
    return distribution.path.parent.name == "conda-meta"


def _file_in(folders: Iterable[Path], name: str) -> Path | None:
    """Find a file by its name in any case, also where the file system minds the case."""
    for folder in folders:
        with contextlib.suppress(OSError):
            for path in folder.iterdir():
                if path.name.lower() == name.lower():
                    return path
    return None
