"""Finding the project that `init`'s argument names, and the tree around it that its build reads."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import parse_qs

from wheelforge.matrix.values import git_source, pypi_source, subdirectory
from wheelforge.plan.source import GitSource, PypiSource
from wheelforge.project.init.files import PACKAGING_FILES, project_folders, read_tree
from wheelforge.project.sources import sdist
from wheelforge.project.sources.git import find_root
from wheelforge.project.sources.tree import fetch_unpinned
from wheelforge.support.errors import InputError

_REMOTE = re.compile(r"git\+|[A-Za-z][\w+.-]*://|[\w.-]+@[\w.-]+:")
# An @ before the path belongs to the login.
_WITH_REF = re.compile(r"(?P<url>(?:[^/]*://[^/]*/|[^/:]*:(?!//)|(?![^/]*:))[^@]*)@(?P<ref>.*)")
_UPWARDS = re.compile(r"(?<![\w.])\.\.(?:/[\w.+-]+)*(?![\w.])")
_COMPUTED_PARENT = re.compile(r"\.parent\.parent|\.parents\[[1-9]|dirname\((?:[\w.]+\()?[\w.]*dirname\(")


@dataclass(frozen=True)
class Location:
    """Where a project comes from, and where its files are on this machine."""

    origin: GitSource | PypiSource | Path
    """A path is that of a folder or an sdist."""
    root: Path
    """The whole tree, on this machine."""
    subdirectory: str = ""

    @property
    def folder(self) -> Path:
        """Where the build starts."""
        return self.root / self.subdirectory

    @property
    def is_local_folder(self) -> bool:
        return self.origin == self.root

    def project_key(self, matrix_folder: Path) -> dict[str, str]:
        """Return the entries of the key `project`, for a matrix in this folder."""
        origin = self.origin
        if isinstance(origin, Path):
            entries = {"path": os.path.relpath(origin.resolve(), matrix_folder.resolve())}
        elif isinstance(origin, PypiSource):
            entries = {"pypi": str(origin)}
        else:
            url = os.path.relpath(origin.address, matrix_folder.resolve()) if origin.is_path else origin.url
            entries = {"git": url, "ref": origin.ref or ""}
        entries["subdirectory"] = self.subdirectory
        return {key: value for key, value in entries.items() if value}


def locate(argument: str) -> Location:
    """Find the project that the argument names. A git repository, or an sdist on an index, is fetched."""
    name, inner = _split_fragment(argument)
    origin = _origin(name)
    location = Location(origin, _root(origin), inner)
    if not (location.folder.is_dir() and location.folder.resolve().is_relative_to(location.root.resolve())):
        raise InputError(f"{origin} has no folder {inner}")
    if not inner:
        location = replace(location, subdirectory=_only_project(location))
    if location.is_local_folder:
        folder = location.folder.resolve()
        root = _needed_root(folder)
        if not root.is_relative_to(location.root.resolve()):
            return Location(root, root, folder.relative_to(root).as_posix())
    return location


def _split_fragment(argument: str) -> tuple[str, str]:
    """Split the argument into what comes before `#`, and the folder that pip's `#subdirectory=` names."""
    if os.path.lexists(argument):
        return argument, ""
    name, _, fragment = argument.strip().partition("#")
    parameters = parse_qs(fragment)
    if fragment and not (parameters and parameters.keys() <= {"subdirectory", "egg"}):
        raise InputError("only #subdirectory=FOLDER may follow a project: give a branch or tag as URL@REF")
    return name, subdirectory(parameters.get("subdirectory", ["."])[0])


def _origin(name: str) -> GitSource | PypiSource | Path:
    if os.path.lexists(name):
        is_bare_repository = Path(name, "HEAD").is_file() and Path(name, "objects").is_dir()
        return git_source(name) if is_bare_repository else Path(name)
    with_ref = _WITH_REF.fullmatch(name)
    if with_ref and (_REMOTE.match(name) or os.path.lexists(with_ref["url"])):
        return git_source(with_ref["url"], with_ref["ref"])
    if _REMOTE.match(name):
        return git_source(name)
    if re.search("[=<>]", name):
        return pypi_source(name)
    raise InputError(f"{name}: there is no such folder or sdist. Otherwise give a git URL, or NAME==VERSION")


def _root(origin: GitSource | PypiSource | Path) -> Path:
    if not isinstance(origin, Path):
        return fetch_unpinned(origin)
    return origin if origin.is_dir() else sdist.unpack(origin)


def _only_project(location: Location) -> str:
    """Return the one folder with a Python project, in a tree whose root has none."""
    if any((location.root / name).exists() for name in PACKAGING_FILES):
        return ""
    folders = project_folders(location.root)
    if len(folders) > 1:
        raise InputError(
            f"{location.origin} has Python projects in {', '.join(folders)}: "
            f"choose one by adding #subdirectory={folders[0]}"
        )
    if not folders and not (location.root / "CMakeLists.txt").exists():
        raise InputError(
            f"{location.origin} has no pyproject.toml, setup.py or CMakeLists.txt: name the project's folder"
        )
    return folders[0] if folders else ""


def _needed_root(folder: Path) -> Path:
    """Return the folder to stage: this one, unless its build files or links lead out of it.

    A repository bounds the search and is then taken whole, since what they lead to may lead further.
    """
    tree = read_tree(folder)
    repository = find_root(folder)
    reached = [(folder / name).resolve() for name in tree.paths if (folder / name).is_symlink()]
    for file in tree.build_files:
        reached += _named_above(folder / file.path.parent, file.code)
        if repository and len(file.path.parts) == 1 and _COMPUTED_PARENT.search(file.code):
            reached.append(repository)
    outside = [path for path in reached if not path.is_relative_to(folder) and os.path.lexists(path)]
    if repository:
        return repository if any(path.is_relative_to(repository) for path in outside) else folder
    # Without a repository, a bare `..` is no evidence: it often starts at a build folder.
    named = [path for path in outside if not folder.is_relative_to(path)]
    root = Path(os.path.commonpath([folder, *named]))
    return folder if Path.home().is_relative_to(root) else root


def _named_above(start: Path, code: str) -> Iterator[Path]:
    """Yield the paths with `..` that a build file names."""
    joined = re.sub(r"""(?<=\.\.)["']\s*[,/]\s*["']""", "/", code)  # As in join("..", "src").
    for line in joined.split("\n"):
        if not re.search(r"""\bcmake\b.*\.\.["'\s\]]""", line + " "):
            for path in _UPWARDS.findall(line):
                yield Path(os.path.normpath(start / path))
