"""Finding libraries outside the environment, as this machine's dynamic linker would."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from wheelforge.binary.byte_range import ByteRange, DamageError
from wheelforge.binary.formats import elf

LOADER_CACHE = Path("/etc/ld.so.cache")
DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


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
