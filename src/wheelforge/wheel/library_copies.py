"""The shared libraries that differ between merged builds: naming their copies, and relinking them.

DT_NEEDED knows a library by its file name alone, so those of one name go together, whatever their folders.
"""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelforge.support.digest import file_digest
from wheelforge.wheel.linkage import Linkage, file_name, read_linkage, relink
from wheelforge.wheel.tree import list_project_files, move_file


@dataclass(frozen=True)
class ElfFiles:
    """The libraries and programs of one unpacked build."""

    tree: Path
    linkages: Mapping[str, Linkage]

    @classmethod
    def read(cls, tree: Path) -> "ElfFiles":
        linkages = {}
        for name in list_project_files(tree):
            if linkage := read_linkage(tree / name):
                linkages[name] = linkage
        return cls(tree, linkages)


class LibraryCopies:
    """The copies that builds need: one of each library that differs, or that links one which does."""

    def __init__(self, builds: Mapping[str, ElfFiles], *, shared: bool) -> None:
        """With `shared`, builds in which a library is alike all use the copy of the first of them."""
        self._builds = builds
        contents = {build: _contents(files) for build, files in builds.items()}
        self._suffixes: dict[str, dict[str, str]] = {build: {} for build in builds}
        """For each build and each file name that varies, the suffix of the copy that the build uses."""
        for build, own in contents.items():
            for name, content in own.items():
                alike = [other for other in builds if contents[other].get(name) == content]
                if len(alike) < len(builds):
                    self._suffixes[build][name] = f".{alike[0] if shared else build}"

    def of_build(self, build: str) -> dict[str, str]:
        """Map each of the build's libraries that not all builds share to the member that holds its copy."""
        suffixes = self._suffixes[build]
        paths = [path for path in self._builds[build].linkages if file_name(path) in suffixes]
        return {path: path + suffixes[file_name(path)] for path in paths}

    def store(self, out: Path) -> None:
        """Move each copy from its build's tree into `out`, and relink it to that build's other copies."""
        found_by_soname = self._found_by_soname()
        for build, files in self._builds.items():
            suffixes = self._suffixes[build]
            for path, copy in self.of_build(build).items():
                if (out / copy).exists():
                    continue
                move_file(files.tree / path, out / copy)
                entries = [entry for entry in files.linkages[path].needed if file_name(entry) in suffixes]
                needed = {entry: entry + suffixes[file_name(entry)] for entry in entries}
                relink(out / copy, needed, rename=file_name(path) in found_by_soname)

    def _found_by_soname(self) -> set[str]:
        """Find the libraries that are linked from where no search path leads to them.

        Only these need a new SONAME. That spares the others patchelf, which holds a whole file in memory.
        """
        names = set()
        for files in self._builds.values():
            for path, linkage in files.linkages.items():
                folders = _searched_folders(path, linkage)
                for entry in linkage.needed:
                    if not any(posixpath.normpath(f"{each}/{entry}") in files.linkages for each in folders):
                        names.add(file_name(entry))
        return names


def _searched_folders(path: str, linkage: Linkage) -> list[str]:
    origin = posixpath.dirname(path) or "."
    return [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in linkage.search_path]


def _contents(files: ElfFiles) -> dict[str, frozenset[tuple[str, str]]]:
    """Map each file name to the paths and hashes of its files and of all that they link, at any depth."""
    digests = {path: file_digest(files.tree / path) for path in files.linkages}
    paths_by_name: dict[str, list[str]] = {}
    for path in files.linkages:
        paths_by_name.setdefault(file_name(path), []).append(path)

    contents = {}
    for name, paths in paths_by_name.items():
        reached = set()
        waiting = list(paths)
        while waiting:
            path = waiting.pop()
            if path not in reached:
                reached.add(path)
                for entry in files.linkages[path].needed:
                    waiting += paths_by_name.get(file_name(entry), [])
        contents[name] = frozenset((path, digests[path]) for path in reached)
    return contents
