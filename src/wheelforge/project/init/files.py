"""Reading a project's build files, sources and Python modules. Nothing of the project is run."""

import ast
import os
import posixpath
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Literal

Kind = Literal["python", "cmake", "config", "script", "source"]

PACKAGING_FILES = ("pyproject.toml", "setup.py")

_MAX_PATHS = 200_000
_MAX_FILES = 20_000
_MAX_FILE_BYTES = 2**19
_GENERATED_FOLDERS = frozenset(
    {"build", "dist", "wheelhouse", "venv", "site-packages", "node_modules", "_deps", "_skbuild"}
)
_VENDORED_FOLDERS = frozenset(
    {"third_party", "third-party", "thirdparty", "3rdparty", "vendor", "extern", "external", "cutlass"}
    | {"deps", "dependencies", "submodules", "subprojects", "pybind11", "nanobind"}
)
_UNBUILT_FOLDERS = frozenset(
    {"doc", "docs", "examples", "samples", "benchmark", "benchmarks", "tests", "test"}
)
_SOURCE_SUFFIXES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_RUNS_CMAKE = re.compile(r"cmake|skbuild|scikit.build", re.IGNORECASE)
_SUBDIRECTORY = re.compile(r"""add_subdirectory\s*\(\s*"?(?:\$\{\w+_DIR\}/)?([\w./+-]+)""", re.IGNORECASE)
_PACKAGE_FOLDERS = (".", "src", "python")
_MAX_MODULES = 500


@dataclass(frozen=True)
class File:
    """A text file of the project."""

    path: PurePosixPath
    """From the folder where the build starts."""
    kind: Kind
    text: str

    @cached_property
    def lines(self) -> list[str]:
        """The lines, with those that are only a comment emptied."""
        return ["" if line.lstrip().startswith("#") else line.rstrip() for line in self.text.split("\n")]

    @cached_property
    def code(self) -> str:
        return "\n".join(self.lines)


@dataclass(frozen=True)
class Tree:
    """A project's folder, whose files are read when they are first needed."""

    root: Path
    folder: Path
    """Where the build starts: the root, or a folder in it."""
    paths: tuple[PurePosixPath, ...]
    """Of every file and link, vendored ones too, from `folder`."""

    @cached_property
    def build_files(self) -> list[File]:
        """The project's own build files, the topmost first."""
        paths = [path for path in self._own_paths if _kind(path) != "source" and path.parts[0] != ".."]
        files = self._read_all(sorted(paths, key=lambda path: (len(path.parts), path)))
        others = [file for file in files if file.kind != "cmake"]
        has_setup_py = any(str(file.path) == "setup.py" for file in files)
        # Many a setuptools project has CMake files that are only for its C++ users.
        runs_cmake = not has_setup_py or any(_RUNS_CMAKE.search(file.code) for file in others)
        return files if runs_cmake else others

    @cached_property
    def code(self) -> str:
        """All its own build files in one text."""
        return "\n".join(file.code for file in self.build_files)

    @cached_property
    def sources(self) -> list[File]:
        """The project's own C, C++ and CUDA files."""
        return self._read_all([path for path in self._own_paths if _kind(path) == "source"])

    @cached_property
    def added_cmake_files(self) -> list[File]:
        """The CMake files of vendored projects, or of the tree above, that the project's own ones add."""
        added = []
        for file in self.build_files:
            for name in _SUBDIRECTORY.findall(file.code):
                added.append(posixpath.normpath(file.path.parent / name))
        own = {file.path for file in self.build_files}
        if self.root != self.folder and "cmake" in self.code.lower():
            added.append("..")
        paths = []
        for path in self.paths:
            is_candidate = _kind(path) == "cmake" and path not in own and not _is_in(path, _UNBUILT_FOLDERS)
            if is_candidate and any(map(path.is_relative_to, added)):
                paths.append(path)
        return self._read_all(paths)

    def read(self, path: str | PurePosixPath, kind: Kind = "python") -> File | None:
        """Read a file; None unless it lies in the tree, since a stranger's link may lead anywhere."""
        real = Path(os.path.realpath(self.folder / path))
        if not (real.is_relative_to(self.root) and os.path.isfile(real)):  # noqa: PTH113 (long names)
            return None
        with real.open("rb") as file:
            text = file.read(_MAX_FILE_BYTES).decode("utf-8-sig", "replace")
        return File(PurePosixPath(path), kind, text)

    @cached_property
    def _own_paths(self) -> list[PurePosixPath]:
        others = _VENDORED_FOLDERS | _UNBUILT_FOLDERS
        return [path for path in self.paths if _kind(path) and not _is_in(path, others)]

    def _read_all(self, paths: list[PurePosixPath]) -> list[File]:
        files = [self.read(path, _kind(path) or "source") for path in paths[:_MAX_FILES]]
        return [file for file in files if file]


def read_tree(root: Path, subdirectory: str = "") -> Tree:
    """List the files below `root`, for a build that starts in the subdirectory."""
    root = root.resolve()
    folder = root / subdirectory
    return Tree(root, folder, tuple(islice(_walk(root, folder), _MAX_PATHS)))


def project_folders(root: Path) -> list[str]:
    """Return the topmost folders below the root that hold a Python project."""
    found: list[PurePosixPath] = []
    for path in sorted(read_tree(root).paths, key=lambda path: len(path.parts)):
        is_project = path.name in PACKAGING_FILES and not _is_in(path, _VENDORED_FOLDERS | _UNBUILT_FOLDERS)
        if is_project and len(path.parts) <= 3 and not any(map(path.is_relative_to, found)):
            found.append(path.parent)
    return sorted(map(str, found))


def _kind(path: PurePosixPath) -> Kind | None:
    if path.name == "CMakeLists.txt" or path.suffix == ".cmake":
        return "cmake"
    if str(path) in ("pyproject.toml", "setup.cfg"):
        return "config"
    if path.suffix == ".py" and any(word in str(path) for word in ("setup", "build")):
        return "python"
    if path.name in ("Makefile", "meson.build") or path.suffix == ".mk":
        return "script"
    if path.suffix == ".sh" and "build" in path.name:
        return "script"
    return "source" if path.suffix in _SOURCE_SUFFIXES else None


def _is_in(path: PurePosixPath, folders: frozenset[str]) -> bool:
    return any(part.lower() in folders for part in path.parts[:-1])


def _walk(root: Path, start: Path) -> Iterator[PurePosixPath]:
    for folder, subfolders, names in os.walk(root):
        is_generated = "CMakeCache.txt" in names or "pyvenv.cfg" in names
        if is_generated and not start.is_relative_to(folder):
            subfolders.clear()
            continue
        kept = [name for name in subfolders if not name.startswith(".") and name not in _GENERATED_FOLDERS]
        subfolders[:] = sorted(kept)
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        relative = PurePosixPath(os.path.relpath(folder, start))
        for name in sorted([*names, *links]):
            yield relative / name


def parse_python(file: File) -> ast.Module:
    """Parse a Python file.

    One that this Python cannot parse counts as empty: the build will say what is wrong with it.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def dotted_name(node: ast.AST) -> str:
    """Return an expression such as `os.environ.get` as text; empty for anything but names and attributes."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def string(node: ast.AST | None) -> str | None:
    """Return the value of a string literal, and None for any other node."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def strings(root: ast.AST) -> list[str]:
    """Return all string literals below a node."""
    return [text for node in ast.walk(root) if (text := string(node)) is not None]


def unconditional(module: ast.Module) -> Iterator[ast.stmt]:
    """Yield the statements that every import of the module runs, but for those in classes."""
    for statement in module.body:
        if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Try):
            yield statement


def imported_names(file: File, nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the absolute names that these nodes import. `from a import b` gives `a` and `a.b`."""
    package = [part for part in file.path.parent.parts if part not in _PACKAGE_FOLDERS]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else []
            module = ".".join(filter(None, [*parents, node.module]))
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def own_module(tree: Tree, name: str) -> File | None:
    """Find the project's file for a module's dotted name."""
    if not all(part.isidentifier() for part in name.split(".")):
        return None
    for folder in _PACKAGE_FOLDERS:
        stem = PurePosixPath(folder, *name.split("."))
        if file := tree.read(stem / "__init__.py") or tree.read(f"{stem}.py"):
            return file
    return None


def follow_imports(
    tree: Tree, first: Iterable[File], nodes_of: Callable[[File], Iterable[ast.AST]]
) -> tuple[list[File], set[str]]:
    """Return these files with the project's modules that they import, and the other imported names."""
    files = {file.path: file for file in first}
    waiting = list(files.values())
    foreign = set()
    while waiting and len(files) < _MAX_MODULES:
        file = waiting.pop()
        for name in imported_names(file, nodes_of(file)):
            top_level = own_module(tree, name.partition(".")[0])
            if top_level is None:
                foreign.add(name.partition(".")[0])
            for module in (top_level, own_module(tree, name)):
                if module and module.path not in files:
                    files[module.path] = module
                    waiting.append(module)
    return list(files.values()), foreign


def top_level_packages(tree: Tree) -> list[File]:
    """Return the `__init__.py` of each top-level package, but for tests."""
    files = []
    for path in tree.paths:
        is_package = path.name == "__init__.py" and path.parent.name not in ("test", "tests", "")
        if is_package and str(path.parent.parent) in _PACKAGE_FOLDERS and (file := tree.read(path)):
            files.append(file)
    return files
