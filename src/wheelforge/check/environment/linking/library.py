"""A shared library of the environment, and the names of those that the check follows."""

import contextlib
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from wheelforge.binary.byte_range import ByteRange, DamageError, StreamBlocks
from wheelforge.binary.formats import elf
from wheelforge.binary.formats.elf import DynamicTables
from wheelforge.binary.formats.zipped import Zip
from wheelforge.binary.inventory import Binary
from wheelforge.binary.limits import Budget
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.vendor import is_nvidia_name
from wheelforge.cuda.libraries import library_for

_TORCH_LIBRARY = re.compile(r"lib(?:torch(?:_(?:cpu|cuda\w*|python|nvshmem))?|c10(?:_cuda)?)\.so")
_INSTALLED_AT_TOP = re.compile(r"^[^/]+\.data/(?:purelib|platlib)/")
# Where wheels would be, had they been installed together.
_SITE_OF_WHEELS = "/nowhere/lib/python3/site-packages"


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
            return Path(_SITE_OF_WHEELS, _INSTALLED_AT_TOP.sub("", self.binary.path))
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
