"""Tells PyInstaller of the files that the loader opens by name, so that a frozen program has them.

PyInstaller finds this file by the wheel's entry point, and imports it only while it freezes a program.
"""

from __future__ import annotations

import ast
import importlib.metadata
import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from .formats import HOOK_GROUP, HOOK_NAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = Path(__file__).parent
_SITE_PACKAGES = _HERE.parent


def hook_dirs() -> list[str]:
    """Return the folders with hooks: the loader's, and those of the entry point that it took over."""
    folders = [str(_HERE)]
    for distribution in importlib.metadata.distributions(path=[str(_SITE_PACKAGES)]):
        for entry in distribution.entry_points:
            if (entry.group, entry.name) == (HOOK_GROUP, HOOK_NAME + _HERE.name):
                folders += entry.load()()
    return folders


def hook(api: Any) -> None:
    """Add the map, each placeholder and copy, and what the copies of Python files import."""
    api.add_datas([(str(path), _HERE.name) for path in _HERE.glob("*.json")])
    for member, original in importlib.import_module(_HERE.name).originals().items():
        path = _SITE_PACKAGES / member
        if not path.exists():  # A split build in a bundle has its copies under further names.
            continue
        entry = (str(path), str(Path(member).parent))
        if original.endswith(".py"):
            api.add_datas([entry])
            api.add_imports(*filter(_is_module, _imported_names(path, original)))
        elif member == original:
            api.add_datas([entry])
        else:
            api.add_binaries([entry])


def _imported_names(source: Path, original: str) -> list[str]:
    """List the full names in a file's import statements. Some are of attributes, not of modules."""
    package = ".".join(Path(original).parent.parts)
    names = []
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(Path(original).parent.parts):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names


def _is_module(name: str) -> bool:
    """Look for a module without importing its packages."""
    folders = sys.path
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return False
        folders = list(spec.submodule_search_locations or ())
    return True
