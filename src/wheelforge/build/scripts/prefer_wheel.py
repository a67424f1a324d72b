"""Put into a test's environment, so that the wheel's packages are always imported from the wheel.

`python {project}/test.py` and pytest put the source tree first on the path, where it would hide them.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class Finder:
    """Finds the wheel's packages in site-packages, whatever comes first on `sys.path`."""

    def __init__(self, *packages: str) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: "Sequence[str] | None", *unused: object) -> "ModuleSpec | None":
        parts = name.split(".")
        if parts[0] not in self._packages:
            return None
        folder = str(Path(__file__).parent.joinpath(*parts[:-1]))
        # Below the top, only a namespace package has several folders, and so searches the source tree.
        if path is not None and (len(path) < 2 or folder not in path):
            return None
        spec = PathFinder.find_spec(name, [folder])
        return spec if spec and spec.origin else None


def prefer(*packages: str) -> None:
    sys.meta_path.insert(0, Finder(*packages))
