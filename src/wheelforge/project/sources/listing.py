"""Listing the files that belong to a project. Names are plain strings, since Path is slow on a large tree."""

import os
import re
import stat
from collections.abc import Collection
from pathlib import Path

from wheelforge.project.sources.git import Git
from wheelforge.support.errors import InputError
from wheelforge.wheelhouse.manifest import SUFFIX

# setuptools packs what it finds here, even if git tracks it.
_OLD_BUILD = re.compile(r"build/(lib|temp|bdist)(\.[^/]*)?/")
_OUTPUT_FOLDERS = ("build", "_skbuild", "dist")
_CACHE_NAME = re.compile(r"__pycache__|\.git|\.nox|\.tox|\.\w+_cache|\.hypothesis|\.[0-9a-f]{16}\.part")
_COMPILED_MODULE = re.compile(r"\.(pyc|(abi3|cpython-[\w-]+)\.so)$")
_GENERATED_FOLDER_MARKERS = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG")


class FileListing:
    """Collects files by their names relative to the project, leaving out the paths in `excluded`.

    In a fetched tree, generated files count too, and no link is followed out of it.
    """

    def __init__(
        self,
        project: Path,
        excluded: Collection[Path] = (),
        *,
        is_fetched: bool = False,
        is_checkout: bool = False,
        subdirectory: str = "",
        top: Path | None = None,
    ) -> None:
        self.files: dict[str, os.stat_result] = {}
        self.links: dict[str, str] = {}
        """Links that stay within the project, and their targets."""
        self.followed: dict[str, Path] = {}
        """The other links, and where they end. What lies there is listed under the link's name."""
        self.outside_links: list[str] = []
        """The others, in a fetched tree: a stranger's project must not reach this machine's files."""
        self.empty_folders: list[str] = []
        self.repositories: list[Path] = []
        """The folders that have a `.git`, which is not listed."""
        self.tracked: dict[str, list[str]] = {}
        """For each repository's folder, as a prefix of names, what git tracks there."""
        self._project = project
        self._top = top
        self._is_fetched = is_fetched
        self._is_checkout = is_checkout
        self._build_folder = f"{subdirectory}/"
        self._excluded = {str(path.relative_to(project)) for path in excluded if path.is_relative_to(project)}

    def git(self, prefix: str) -> Git:
        """Return git for a folder of the project."""
        return Git((self._project / prefix).resolve(), self._top)

    def add_checkout(self) -> None:
        """Add a project that lies in a checkout. An sdist that was merely unpacked there is no part of it."""
        tracked, untracked = self.git("").list_files()
        if not tracked and (self._project / "PKG-INFO").is_file():
            self.add_folder()
        else:
            self._add_listed_by_git("", tracked, untracked)

    def add_folder(self, prefix: str = "") -> None:
        """Add a folder for which git cannot say what is source."""
        self._walk(prefix, in_sdist=False)
        if not self._is_fetched:
            self._drop_compiled_objects(prefix)

    def _walk(self, prefix: str, in_sdist: bool) -> None:
        entries = sorted(os.listdir(self._project / prefix))  # noqa: PTH208
        in_sdist = in_sdist or "PKG-INFO" in entries
        if prefix and not entries:
            self.empty_folders.append(prefix.removesuffix("/"))
        for entry in entries:
            name = prefix + entry
            if entry == ".git" and (self._is_checkout or not self._is_fetched):
                self.repositories.append((self._project / prefix).resolve())
                continue
            if name in self._excluded or (not self._is_fetched and self._is_generated(name, in_sdist)):
                continue
            if not self._add_unless_folder(name):
                continue
            if self._is_fetched or not _has_generated_marker(self._project / name):
                self._walk(f"{name}/", in_sdist)

    def _drop_compiled_objects(self, prefix: str) -> None:
        """Drop each object file named after another file: an earlier build's, perhaps for another GPU."""
        objects = [name for name in self.files if name.endswith(".o") and name.startswith(prefix)]
        if not objects:
            return
        stems = {_stem(name) for name in self.files if not name.endswith(".o")}
        for name in objects:
            if _stem(name) in stems and name not in self.followed:
                del self.files[name]

    def _add_listed_by_git(self, prefix: str, tracked: list[str], untracked: list[str]) -> None:
        self.tracked[prefix] = tracked
        excluded = tuple(f"{name}/" for name in self._excluded)
        outputs = tuple(f"{self._build_folder}{name}/" for name in _OUTPUT_FOLDERS)
        untracked = [name for name in untracked if not (prefix + name).startswith(outputs)]
        for entry in (*tracked, *_without_generated(untracked)):
            name = prefix + entry
            if not f"{name}/".startswith(excluded) and self._add_unless_folder(name):
                self._add_folder_of_checkout(name)

    def _add_folder_of_checkout(self, name: str) -> None:
        """Add a submodule, a clone, or a linked folder: the entries that git lists without entering them."""
        git = self.git(f"{name}/")
        if (git.folder / ".git").exists():
            self.repositories.append(git.folder)
            self._add_listed_by_git(f"{name}/", *git.list_files())
        elif name in self.followed and self._top and git.folder.is_relative_to(self._top):
            tracked, untracked = git.list_files()
            if tracked:
                self._add_listed_by_git(f"{name}/", tracked, untracked)
            else:
                self.add_folder(f"{name}/")
        elif any(git.folder.iterdir()):
            self.add_folder(f"{name}/")

    def _is_generated(self, name: str, in_sdist: bool) -> bool:
        """Whether it is a leftover of a build or a tool.

        In an sdist, output folders and the egg-info are source: setuptools finds its data by the egg-info.
        """
        entry = name.rpartition("/")[2]
        if _CACHE_NAME.fullmatch(entry) or _COMPILED_MODULE.search(entry):
            return True
        is_output = name.removeprefix(self._build_folder) in _OUTPUT_FOLDERS
        return not in_sdist and (is_output or entry.endswith(".egg-info"))

    def _add_unless_folder(self, name: str) -> bool:
        """Add a file or link. Return whether it is a folder instead, which the caller has to enter."""
        path = f"{self._project}/{name}"
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        as_folder = "/" if stat.S_ISDIR(status.st_mode) else ""
        if _OLD_BUILD.match(name.removeprefix(self._build_folder) + as_folder):
            return False
        if not self._is_fetched and _is_built_wheel(path):
            return False
        if stat.S_ISLNK(status.st_mode):
            if not self._add_link(name):
                return False
            status = Path(path).stat()
        if stat.S_ISREG(status.st_mode):
            self.files[name] = status
        return stat.S_ISDIR(status.st_mode)

    def _add_link(self, name: str) -> bool:
        """Add a link. Return whether it is to be followed, so that the hash covers what it leads to."""
        link = self._project / name
        target = link.readlink()
        end = Path(os.path.realpath(link))
        climbs_out = os.path.normpath(Path(name).parent / target).split("/")[0] in ("", "..")
        if end.is_relative_to(self._project) and not climbs_out and link.parent == link.parent.resolve():
            self.links[name] = str(target)
            return False
        if self._is_fetched:
            self.outside_links.append(name)
            return False
        if not (end.is_file() or end.is_dir()):
            return False
        if end in {parent.resolve() for parent in link.parents}:
            raise InputError(f"{link} is a link to a folder that holds it")
        self.followed[name] = end
        return True


def _without_generated(untracked: list[str]) -> list[str]:
    generated_folders = []
    for name in untracked:
        folder, _, file_name = name.rpartition("/")
        if file_name in _GENERATED_FOLDER_MARKERS:
            generated_folders.append(f"{folder}/")
    prefixes = tuple(generated_folders)
    return [name for name in untracked if not (name.startswith(prefixes) or _looks_generated(name))]


def _has_generated_marker(folder: Path) -> bool:
    return any((folder / marker).exists() for marker in _GENERATED_FOLDER_MARKERS)


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _looks_generated(name: str) -> bool:
    parts = name.split("/")
    if parts[0] in _OUTPUT_FOLDERS or name.endswith(".o") or _COMPILED_MODULE.search(name):
        return True
    return any(_CACHE_NAME.fullmatch(part) or part.endswith(".egg-info") for part in parts)


def _is_built_wheel(path: str) -> bool:
    """Whether it is a wheel that wheelforge made, or its manifest, in an output folder of another run."""
    return path.endswith(SUFFIX) or (path.endswith(".whl") and Path(path + SUFFIX).exists())
