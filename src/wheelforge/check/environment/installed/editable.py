"""Following `.pth` files and editable installs to the folders that they add, without running them."""

import ast
import glob
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from wheelforge.check.environment.distribution import Distribution, Unread, is_named_as_binary
from wheelforge.check.environment.installed.records import files_below, text_of, top_level_names

# The line in which setuptools' import hook says where each package is.
_MAPPING = re.compile(r"^MAPPING\b[^=\n]*= *(\{.*\})$", re.MULTILINE)
# Beside the packages of a project's folder, these hold what Python does not import.
_BUILD_OUTPUT = ("build", "dist")


def added_folders(path_file: Path) -> list[Path]:
    """List the folders that a `.pth` or `.egg-link` file puts on `sys.path`, whether they exist or not."""
    lines = (text_of(path_file) or "").splitlines()
    if path_file.suffix == ".egg-link":
        lines = lines[:1]
    folders = []
    for line in lines:
        if line.strip() and "\0" not in line and not line.startswith(("#", "import ", "import\t")):
            folders.append(Path(os.path.realpath(path_file.parent / line.rstrip())))
    return folders


def project_folder(distribution: Distribution) -> Path | None:
    """Return where an editable install says that its project is. None for any other distribution."""
    try:
        origin = json.loads(text_of(distribution.path / "direct_url.json") or "{}")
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
            for folder in added_folders(path):
                found |= packages_in(folder, distribution)
        elif name.startswith("__editable__") and name.endswith(".py"):
            found |= _mapped_packages(path)
    return found


def packages_in(folder: Path, distribution: Distribution) -> dict[str, Path]:
    """Return what Python can import from a folder on its path, by name."""
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        reason = f"its files in {folder} were not read: {error.strerror}"
        distribution.unread.append(Unread(f"folder {folder}", reason))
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
    for inside, path in _files_at(name, place, distribution):
        if is_named_as_binary(path.name):
            distribution.files.setdefault(inside, path)


def _files_at(name: str, place: Path, distribution: Distribution) -> Iterator[tuple[str, Path]]:
    if not os.path.isdir(place):  # noqa: PTH112 (Path.is_dir raises without permission)
        yield name, place
        return
    for path in files_below(place, distribution.unread, in_project=True):
        yield f"{name}/{path.relative_to(place).as_posix()}", path


def _mapped_packages(finder: Path) -> dict[str, Path]:
    """Read where setuptools' import hook says that each package is, without running it."""
    mapping = _MAPPING.search(text_of(finder) or "")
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
