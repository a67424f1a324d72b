"""Reading and editing how the ELF files of a wheel link one another."""

import contextlib
import os
import shutil
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from wheelforge.binary.byte_range import ByteRange, DamageError
from wheelforge.binary.formats import elf
from wheelforge.binary.limits import LimitError
from wheelforge.support import process
from wheelforge.support.errors import BuildError, UnavailableError


@dataclass(frozen=True)
class Linkage:
    is_library: bool
    needed: tuple[str, ...]
    """Its DT_NEEDED entries."""
    is_extension: bool
    """Whether Python can import it."""
    calls_dlopen: bool
    search_path: tuple[str, ...]
    """The entries of its RUNPATH, or else of its RPATH."""


def read_linkage(path: Path) -> Linkage | None:
    """Read how a file links. None for one that the system's dynamic linker would not load."""
    with _opened(path) as source:
        tables = elf.read_dynamic_tables(source) if source.peek(0, 4) == b"\x7fELF" else None
    if tables is None:
        return None
    # Searching the string table is far quicker than walking the symbols of a large library.
    module = path.name.partition(".")[0]
    has_init = f"PyInit_{module}\0".encode() in tables.strings
    has_export_hook = f"PyModExport_{module}\0".encode() in tables.strings
    return Linkage(
        is_library=tables.is_library,
        needed=tables.needed,
        is_extension=has_init or has_export_hook,
        calls_dlopen=b"dlopen\0" in tables.strings,
        search_path=tables.search_path,
    )


def names_in_strings(path: Path, file_names: Collection[str]) -> list[str]:
    """Return the file names that end a string constant of this ELF file."""
    with _opened(path) as source:
        constants = elf.section_named(source, b".rodata")
        if constants is None:
            return []
        return sorted({name for name in file_names if constants.find(f"{name}\0".encode(), 0) is not None})


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ByteRange]:
    """Open a file for the ELF reader, and report damage in it as a failed build."""
    with path.open("rb") as file:
        try:
            yield ByteRange.of_file(file)
        except (DamageError, LimitError) as error:
            raise BuildError(f"{path}: a damaged ELF file ({error})") from error


def relink(path: Path, needed: Mapping[str, str], *, rename: bool) -> None:
    """Replace these DT_NEEDED entries. With `rename`, the SONAME becomes the file's name."""
    replacements = []
    for old, new in needed.items():
        replacements += ["--replace-needed", old, new]
    # One kind of edit a call: some releases of patchelf damage a file that is given both.
    if replacements:
        _run_patchelf(path, replacements)
    if rename:
        _run_patchelf(path, ["--set-soname", path.name])


def set_search_path(path: Path, entries: Collection[str]) -> None:
    _run_patchelf(path, ["--remove-rpath"])
    if entries:
        _run_patchelf(path, ["--force-rpath", "--set-rpath", ":".join(entries)])


def _run_patchelf(path: Path, arguments: Collection[str]) -> None:
    done = process.capture([_find_patchelf(), *arguments, path], env={})
    if done.returncode:
        raise BuildError(f"patchelf could not relink {path.name}: {done.stderr.strip()}")


def file_name(path: str) -> str:
    return PurePosixPath(path).name


def _find_patchelf() -> str:
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    found = shutil.which("patchelf", path=os.pathsep.join(folders))
    if found is None:
        raise UnavailableError("finishing a wheel needs patchelf: install it beside wheelforge")
    return found
