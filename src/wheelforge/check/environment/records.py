"""Reading what installers record: dist-info, egg-info, conda-meta, `.pth` files and editable installs.

Nothing of the environment is imported or run.
"""

import ast
import csv
import glob
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from wheelforge.check.environment.distribution import Distribution, is_named_as_binary, unread_files
from wheelforge.check.result import Finding
from wheelforge.wheel.contents import Headers

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
# The line in which setuptools' import hook says where each package is.
_MAPPING = re.compile(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)
# Beside the packages of a project's folder, these hold what Python does not import.
_BUILD_OUTPUT = ("build", "dist")


def _text_of(path: Path) -> str | None:
    """Read a text file. None if it is missing or cannot be read."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape") if path.is_file() else None
    except OSError:
        return None


def python_distribution(metadata: Path) -> Distribution:
    """Read a dist-info or egg-info. The distribution has no files if nothing lists them."""
    text = _text_of(metadata / "METADATA") or _text_of(metadata / "PKG-INFO") or _text_of(metadata) or ""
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
        fields = json.loads(_text_of(record) or "")
        files = _by_name([_below(prefix, name) for name in fields["files"]], sites, prefix)
        return Distribution(str(fields["name"]), str(fields["version"]), record, files=files)
    except (ValueError, LookupError, TypeError):
        return None


def top_level_names(distribution: Distribution) -> list[str]:
    """Return the importable names that a distribution's `top_level.txt` lists."""
    return (_text_of(distribution.path / "top_level.txt") or "").split()


def _listed_files(metadata: Path) -> list[str]:
    if listing := _text_of(metadata / "installed-files.txt"):
        return [_below(metadata, line) for line in listing.splitlines() if line]
    try:
        rows = list(csv.reader((_text_of(metadata / "RECORD") or "").splitlines()))
    except csv.Error:
        return []
    site = metadata.parent
    return [_below(site, row[0]) for row in rows if row and "\0" not in row[0]]


def _below(folder: Path, name: str) -> str:
    """Join a recorded path to its folder. One written on Windows may be read on Linux, as from WSL."""
    if "\\" in name and not os.path.lexists(folder / name):
        name = name.replace("\\", "/")
    if name[:1].isalnum() and ":" not in name:  # Nearly all are, and `join` is slow.
        return f"{folder}{os.sep}{name}"
    return os.path.join(folder, name)  # noqa: PTH118


def _by_name(paths: Iterable[str], sites: Sequence[Path], otherwise: Path) -> dict[str, str]:
    """Name each file by its path below site-packages, or else by its path from the other folder."""
    starts = {os.path.normcase(f"{site}{os.sep}"): f"{site}{os.sep}" for site in sites}
    files = {}
    for path in paths:
        text = os.path.normpath(path)
        start = next(filter(os.path.normcase(text).startswith, starts), None)
        name = text[len(start) :] if start else os.path.relpath(text, otherwise)
        # conda's records for Windows spell `Lib` in either case, and a file must have one path.
        files[name.replace(os.sep, "/")] = starts[start] + name if start else text
    return files


def files_at(place: Path, unread: list[Finding], *, in_project: bool = False) -> Iterator[str]:
    """Yield a file, or all below a folder, and add each folder that cannot be listed to `unread`.

    Broken links count as files. In a project, hidden folders and environments are left out.
    """

    def note(error: OSError) -> None:
        reason = f"the folder {error.filename} was not read: {error.strerror}"
        unread.append(unread_files(f"folder {error.filename}", reason))

    if not os.path.isdir(place):  # noqa: PTH112 (Path.is_dir raises without permission)
        yield str(place)
        return
    hidden = (".",) if in_project else ()
    # A link to a folder above would lead in a circle, or through the whole disk.
    holder = Path(os.path.realpath(place.parent))
    seen = {str(folder) for folder in (holder, *holder.parents)}
    real_paths: dict[str, str] = {}
    for parent, folders, names in os.walk(place, onerror=note, followlinks=True):
        real = _real_folder(parent, real_paths)
        is_environment = in_project and any(mark in (*folders, *names) for mark in _ENVIRONMENT_MARKS)
        if real in seen or is_environment:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name != "__pycache__" and not name.startswith(hidden))
        for name in sorted(names):
            yield f"{parent}{os.sep}{name}"


def _real_folder(folder: str, known: dict[str, str]) -> str:
    """Resolve a folder's links and note the result. Below a known folder that takes one look at the disk."""
    parent, name = os.path.split(folder)
    # Windows has junctions too, which `islink` does not see.
    if parent in known and os.name == "posix" and not os.path.islink(folder):  # noqa: PTH114
        known[folder] = f"{known[parent]}/{name}"
    else:
        known[folder] = os.path.realpath(folder)
    return known[folder]


def added_folders(path_file: Path) -> list[Path]:
    """List the folders that a `.pth` or `.egg-link` file puts on `sys.path`, whether they exist or not."""
    lines = (_text_of(path_file) or "").splitlines()
    if path_file.suffix == ".egg-link":
        lines = lines[:1]
    folders = []
    for line in lines:
        if line.strip() and "\0" not in line and not line.startswith(("#", "import ", "import\t")):
            folders.append(Path(os.path.realpath(_below(path_file.parent, line.rstrip()))))
    return folders


def project_folder(distribution: Distribution) -> Path | None:
    """Return where an editable install says that its project is. None for any other distribution."""
    try:
        origin = json.loads(_text_of(distribution.path / "direct_url.json") or "{}")
        if origin["dir_info"]["editable"]:
            return Path(url2pathname(urlsplit(origin["url"]).path))
    except (ValueError, LookupError, TypeError):
        pass
    return None


def package_folders(distribution: Distribution) -> dict[str, Path]:
    """Return what a distribution's `.pth` files and import hook add, by the name that Python imports."""
    found: dict[str, Path] = {}
    for name, path in distribution.files.items():
        if name.endswith(".pth") and "/" not in name:
            for folder in added_folders(Path(path)):
                found |= packages_in(folder, distribution)
        elif name.startswith("__editable__") and name.endswith(".py"):
            found |= _mapped_packages(Path(path))
    return found


def packages_in(folder: Path, distribution: Distribution) -> dict[str, Path]:
    """Return what Python can import from a folder on its path, by name."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        reason = f"its files in {folder} were not read: {error.strerror}"
        distribution.unread.append(unread_files(f"folder {folder}", reason))
        return {}
    own_names = top_level_names(distribution)
    found = {}
    for entry in entries:
        is_package = entry.name.isidentifier() and entry.name not in _BUILD_OUTPUT
        if is_package or entry.name in own_names or is_named_as_binary(entry.name):
            found[entry.name] = entry
    return found


def add_binaries(distribution: Distribution, name: str, place: Path) -> None:
    """Add the binaries at or below a place to the distribution's files.

    A project's folder may hold any amount of data, so there a binary is known by its name.
    """
    for path in files_at(place, distribution.unread, in_project=True):
        if is_named_as_binary(path):
            inside = path.removeprefix(str(place)).replace(os.sep, "/")
            distribution.files.setdefault(name + inside, path)


def _mapped_packages(finder: Path) -> dict[str, Path]:
    """Read where setuptools' import hook says that each package is, without running it."""
    mapping = _MAPPING.search(_text_of(finder) or "")
    try:
        places = dict(ast.literal_eval(mapping[1])) if mapping else {}
    except (ValueError, SyntaxError, TypeError):
        return {}
    found = {}
    for module, place in places.items():
        name = str(module).replace(".", "/")
        path = Path(str(place))
        # A single module is mapped without its suffix.
        for match in [path, *path.parent.glob(f"{glob.escape(path.name)}.*")]:
            if os.path.lexists(match):
                found[name + match.name.removeprefix(path.name)] = match
    return found
