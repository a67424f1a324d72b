"""Moving compiler cache entries between machines, in files: `cache export` and `cache import`."""

import os
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from wheelforge.build.environment import shared_folders
from wheelforge.build.runs import new_run
from wheelforge.compiler.launcher.store import entry_path
from wheelforge.compiler.storage import export_file, last_build
from wheelforge.support import files
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder


@dataclass(frozen=True)
class Exported:
    entries: int
    damaged: int
    """Entries that were left out."""


@dataclass(frozen=True)
class Imported:
    entries: int
    added: int
    """Those that the cache lacked."""


def export_entries(path: Path, *, everything: bool = False) -> Exported:
    """Write the entries that the last build made or used, or else all."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file: name the file to write")
    export_file.refuse_to_replace(path)
    with new_run():  # Nothing is pruned during a run.
        entries = _all_entries() if everything else last_build.entries()
        if entries is None:
            raise InputError(f"no build has used {cache_folder()}. Build first, or pass --all")
        whole = list(filter(_is_whole, entries))
        # In the order of use, like entries lie close together and compress better.
        whole.sort(key=os.path.getmtime)
        with files.replacing(path) as draft:
            export_file.write(draft, whole)
    return Exported(len(whole), damaged=len(entries) - len(whole))


def import_entries(path: Path) -> Imported:
    """Nothing enters the cache until the whole file has been read."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_file() or not os.access(path, os.R_OK):
        raise InputError(f"{path} is not a regular file that can be read")
    with new_run() as scratch:
        export_file.unpack(path, scratch)
        store, _ = shared_folders(jobs=0)
        unused = last_build.time_before_start()
        entries = list(scratch.iterdir())
        added = 0
        for entry in entries:
            destination = entry_path(store, entry.name)
            if not _is_whole(destination):
                with files.replacing(destination) as draft:
                    shutil.move(entry, draft)
                    os.utime(draft, (unused, unused))
                added += 1
    return Imported(len(entries), added)


def _all_entries() -> list[Path]:
    return sorted((cache_folder() / "compiler").glob("*/" + "[0-9a-f]" * 64))


def _is_whole(entry: Path) -> bool:
    try:
        with zipfile.ZipFile(entry) as archive:
            return archive.comment == entry.name.encode() and archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        return False
