"""Listing a folder's files, and saying which parts of it could not be listed."""

import os
from collections.abc import Iterator
from pathlib import Path

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def files_below(folder: Path, unread: list[str], *, in_project: bool = False) -> Iterator[Path]:
    """Broken links count as files. In a project, hidden folders and environments are left out."""

    def note(error: OSError) -> None:
        unread.append(f"the folder {error.filename} was not read: {error.strerror}")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=note, followlinks=True):
        real = os.path.realpath(parent)
        is_environment = in_project and any(mark in (*folders, *names) for mark in _ENVIRONMENT_MARKS)
        # A link to a folder above would lead in a circle, or through the whole disk.
        is_above = Path(os.path.realpath(folder.parent)).is_relative_to(real)
        if real in seen or is_environment or is_above:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_left_out(name, in_project))
        for name in sorted(names):
            yield Path(parent, name)


def _is_left_out(name: str, in_project: bool) -> bool:
    return name == "__pycache__" or (in_project and name.startswith("."))
