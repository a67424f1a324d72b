"""Reading what a project declares: its backend, its Python and its requirements."""

import ast
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelforge.project.init.files import Tree, parse_python, string, strings
from wheelforge.support.errors import InputError

_PYTHON_REQUIRES = re.compile(r"""python_requires["']? *[=:] *["']?([<>=!~][<>=!~0-9.*, ]+)""")
_REQUIREMENTS_FILE = re.compile(r"[\w/.-]*(requirements|runtime)\.txt")
_NAMES_REQUIREMENTS = re.compile(r"(?!extra|test|dev|doc).*(requires|requirements|dependencies|deps)")


@dataclass(frozen=True)
class Metadata:
    system: str
    """scikit-build-core, setuptools, another backend's name, or CMake where nothing makes a wheel yet."""
    python: SpecifierSet
    build_requires: tuple[Requirement, ...]
    requires: tuple[Requirement, ...]
    """At run time, as far as that can be told without running setup.py."""

    def named(self, name: str) -> list[Requirement]:
        """Return the build and run-time requirements on one distribution."""
        return [each for each in (*self.build_requires, *self.requires) if each.name == name]

    def builds_with(self, name: str) -> bool:
        return any(each.name == canonicalize_name(name) for each in self.build_requires)


def read_metadata(tree: Tree) -> Metadata:
    """Read pyproject.toml, and setuptools' files for what that leaves open."""
    pyproject = _pyproject(tree)
    build_system = _table(pyproject, "build-system")
    project = _table(pyproject, "project")
    if backend := build_system.get("build-backend"):
        system = re.split("[.:]", str(backend))[0].replace("_", "-")
    else:
        system = "setuptools" if tree.read("setup.py") or project else "CMake"
    return Metadata(
        system=system,
        python=_python(project, tree.code),
        build_requires=_requirements(build_system.get("requires")),
        requires=_requirements(project.get("dependencies") or list(_setuptools_requirements(tree))),
    )


def _pyproject(tree: Tree) -> dict[str, Any]:
    file = tree.read("pyproject.toml")
    try:
        return tomllib.loads(file.text if file else "")
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{tree.folder / 'pyproject.toml'}: this is not valid TOML: {error}") from None


def _table(pyproject: dict[str, Any], name: str) -> dict[str, Any]:
    table = pyproject.get(name)
    return table if isinstance(table, dict) else {}


def _python(project: dict[str, Any], code: str) -> SpecifierSet:
    match = _PYTHON_REQUIRES.search(code)
    from_setup = match[1] if match else ""
    try:
        return SpecifierSet(str(project.get("requires-python", from_setup)))
    except InvalidSpecifier:
        return SpecifierSet()


def _requirements(items: object) -> tuple[Requirement, ...]:
    """Parse the requirements that apply on this machine, with their names in normal form."""
    found = []
    for item in items if isinstance(items, list) else ():
        try:
            requirement = Requirement(str(item))
            applies = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        except (InvalidRequirement, ValueError):
            continue  # The build will say so, in its backend's words.
        requirement.name = canonicalize_name(requirement.name)
        if applies:
            found.append(requirement)
    return tuple(found)


def _setuptools_requirements(tree: Tree) -> Iterator[str]:
    if setup_py := tree.read("setup.py"):
        for node in ast.walk(parse_python(setup_py)):
            yield from _listed_requirements(node)
    for name in sorted({found[0] for found in _REQUIREMENTS_FILE.finditer(tree.code)}):
        if file := tree.read(name):
            yield from _without_comments(file.lines)
    if setup_cfg := tree.read("setup.cfg"):
        for block in re.findall(
            r"^(?:install|setup)_requires *=(.*(?:\n[ \t].*)*)", setup_cfg.code, re.MULTILINE
        ):
            yield from _without_comments(block.split("\n"))


def _listed_requirements(node: ast.AST) -> list[str]:
    """Return the requirements in `install_requires=[...]`, `REQUIREMENTS = [...]` and the like."""
    labelled: list[tuple[str | None, ast.AST]] = []
    if isinstance(node, ast.keyword):
        labelled = [(node.arg, node.value)]
    elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
        labelled = [(node.targets[0].id, node.value)]
    elif isinstance(node, ast.Dict):
        labelled = list(zip(map(string, node.keys), node.values, strict=True))
    found = []
    for label, value in labelled:
        if label and _NAMES_REQUIREMENTS.fullmatch(label.lower()) and isinstance(value, ast.List | ast.Tuple):
            found += strings(value)
    return found


def _without_comments(lines: Iterable[str]) -> list[str]:
    return [line.partition(" #")[0].strip() for line in lines]
