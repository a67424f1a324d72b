"""Reading what installers record of a distribution (dist-info, egg-info, conda-meta), and listing files."""

import csv
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wheelforge.check.environment.distribution import Distribution, Unread
from wheelforge.wheel.contents import Headers

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def text_of(path: Path) -> str | None:
    """Read a text file. None if it is missing or cannot be read."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape") if path.is_file() else None
    except OSError:
        return None


def python_distribution(metadata: Path) -> Distribution:
    """Read a dist-info or egg-info. The distribution has no files if nothing lists them."""
    text = text_of(metadata / "METADATA") or text_of(metadata / "PKG-INFO") or text_of(metadata) or ""
    headers = Headers.parse(text.encode("utf-8", "surrogateescape"))
    name, _, rest = metadata.stem.partition("-")
    return Distribution(
        name=headers.get("Name") or name,
        version=headers.get("Version") or rest.partition("-")[0],
        path=metadata,
        requires=headers.all("Requires-Dist"),
        files=_by_name(_listed_files(metadata), [metadata.parent], metadata.parent),
    )


def conda_package(record: Path, sites: Sequence[Path]) -> Distribution | None:
    """Read a record in conda-meta. None if it is damaged."""
    prefix = record.parent.parent
    try:
        fields = json.loads(text_of(record) or "")
        files = _by_name([prefix / name for name in fields["files"]], sites, prefix)
        return Distribution(str(fields["name"]), str(fields["version"]), record, files=files)
    except (ValueError, LookupError, TypeError):
        return None


def top_level_names(distribution: Distribution) -> list[str]:
    """Return the importable names that a distribution's `top_level.txt` lists."""
    return (text_of(distribution.path / "top_level.txt") or "").split()


def _listed_files(metadata: Path) -> list[Path]:
    if listing := text_of(metadata / "installed-files.txt"):
        return [metadata / line for line in listing.splitlines() if line]
    try:
        rows = list(csv.reader((text_of(metadata / "RECORD") or "").splitlines()))
    except csv.Error:
        return []
    return [metadata.parent / row[0] for row in rows if row and "\0" not in row[0]]


def _by_name(paths: Iterable[Path], sites: Sequence[Path], otherwise: Path) -> dict[str, Path]:
    """Name each file by its path below site-packages, or else by its path from the other folder."""
    starts = [f"{site}{os.sep}" for site in sites]
    files = {}
    for path in paths:
        text = os.path.normpath(path)
        start = next(filter(text.startswith, starts), None)
        name = text.removeprefix(start) if start else os.path.relpath(text, otherwise)
        files[name.replace(os.sep, "/")] = Path(text)
    return files


def files_below(folder: Path, unread: list[Unread], *, in_project: bool = False) -> Iterator[Path]:
    """Yield the files below a folder, and add each folder that cannot be listed to `unread`.

    Broken links count as files. In a project, hidden folders and environments are left out.
    """

    def note(error: OSError) -> None:
        reason = f"the folder {error.filename} was not read: {error.strerror}"
        unread.append(Unread(f"folder {error.filename}", reason))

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
