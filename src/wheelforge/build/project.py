"""What the project itself says about its build: requirements, and its cibuildwheel settings for one cell."""

import dataclasses
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cibuildwheel.errors import FatalError
from cibuildwheel.options import BuildOptions, CommandLineArguments, Options
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelforge.errors import InputError
from wheelforge.matrix.cell import Cell


@dataclass(frozen=True)
class Project:
    name: str
    """From pyproject.toml; the folder's name where only setup.py knows it."""
    build_requires: tuple[str, ...]
    dependencies: tuple[str, ...] | None
    """With those of cibuildwheel's `test-extras`; None where only the build backend knows them."""
    settings: BuildOptions
    image: str | None
    """The project's own choice of image, unless that is a stock one, which ours stands in for."""


def abi_tag(cell: Cell) -> str:
    return f"{cell.python_tag.removesuffix('t')}-{cell.python_tag}"


def cibuildwheel_identifier(cell: Cell) -> str:
    return f"{cell.python_tag}-manylinux_{cell.platform}"


def read_project(folder: Path, cell: Cell) -> Project:
    file = folder / "pyproject.toml"
    arguments = dataclasses.replace(CommandLineArguments.defaults(), package_dir=folder, archs=cell.platform)
    try:
        pyproject = tomllib.loads(file.read_text("utf-8")) if file.exists() else {}
        options = Options("linux", arguments, env={})
        settings = options.build_options(cibuildwheel_identifier(cell))
        build_requires = tuple(pyproject.get("build-system", {}).get("requires", ["setuptools", "wheel"]))
        dependencies = _dependencies(pyproject, settings.test_extras.strip("[]").split(","))
        for requirement in (*build_requires, *(dependencies or ())):
            Requirement(requirement)
    except (tomllib.TOMLDecodeError, UnicodeError, FatalError, InvalidRequirement) as error:
        raise InputError(f"{file}: {error}") from None
    python, allowed = cell.python.removesuffix("t"), options.globals.build_selector.requires_python
    if allowed and not any(allowed.contains(f"{python}.{patch}") for patch in (0, 99)):
        raise InputError(f"{folder} requires Python {allowed}, so it cannot be built for {cell.python}")
    image = (settings.manylinux_images or {})[cell.platform]
    return Project(
        canonicalize_name(pyproject.get("project", {}).get("name", folder.name)),
        build_requires,
        dependencies,
        settings,
        None if image.startswith("quay.io/pypa/") else image,
    )


def _dependencies(pyproject: dict[str, Any], extras: list[str]) -> tuple[str, ...] | None:
    table = pyproject.get("project")
    if table is None or {"dependencies", "optional-dependencies"} & set(table.get("dynamic", [])):
        return None
    optional = table.get("optional-dependencies", {})
    return (*table.get("dependencies", []), *(entry for extra in extras for entry in optional.get(extra, [])))
