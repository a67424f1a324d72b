"""Finding out what this machine has: its driver, its GPUs, torch and NVIDIA's libraries."""

# pathlib is slow to import.
# ruff: noqa: PTH100, PTH110, PTH117, PTH118, PTH120

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import warnings

from . import choice, driver
from .formats import GPU_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

SITE_PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class ThisMachine(choice.Machine):
    """The real machine. Each attribute is found out on first use, since the driver and torch start slowly."""

    def __init__(self, project: str) -> None:
        self._project = project

    @functools.cached_property
    def gpus(self) -> Sequence[int]:  # type: ignore[override]
        return _named_gpus() or _probe(self._project)[1]

    @functools.cached_property
    def driver(self) -> tuple[int, ...]:  # type: ignore[override]
        return _probe(self._project)[0]

    @functools.cached_property
    def torch(self) -> tuple[str, str | None] | None:  # type: ignore[override]
        # Importing it costs nothing extra: the build's libraries are about to need it.
        try:
            torch = __import__("torch.version")
        except ModuleNotFoundError as error:
            if error.name not in ("torch", "torch.version"):
                raise
            return None
        return str(torch.__version__), torch.version.cuda

    def missing_library(self, libraries: Mapping[str, str]) -> str | None:
        """Load these libraries, given with their folders in NVIDIA's wheels. Return the first that fails."""
        paths = {soname: _path_of(soname, folder) for soname, folder in libraries.items()}
        # Those of no wheel come first: they are the likeliest to fail, and a library cannot be unloaded.
        for soname in sorted(paths, key=lambda soname: paths[soname] != soname):
            if not _loads(soname, os.RTLD_NOLOAD) and not _loads(paths[soname], os.RTLD_LOCAL):
                return soname
        return None


@functools.cache
def _probe(project: str) -> tuple[tuple[int, int], list[int]]:
    try:
        return driver.probe()
    except (OSError, RuntimeError) as error:  # A subinterpreter may not fork.
        warn(f"{project} could not ask for this machine's GPU ({error}). Name it in {GPU_VARIABLE}.")
        return choice.NO_DRIVER, []


def _named_gpus() -> list[int]:
    """Read the GPUs that the user has named in the environment."""
    words = os.environ.get(GPU_VARIABLE, "").lower().replace(",", " ").replace(";", " ").split()
    for word in words:
        if not re.fullmatch(r"(sm_?)?([3-9]|1[0-9])\.?[0-9]", word):
            raise ImportError(f"{GPU_VARIABLE}: {word!r} is not a compute capability. Write one such as 8.9")
    return [int(re.sub(r"[^0-9]", "", word)) for word in words]


def _path_of(soname: str, folder: str) -> str:
    """Find a library in one of NVIDIA's wheels. Failing that, return its name, for the system to search."""
    for site in (SITE_PACKAGES, *sys.path):
        path = os.path.join(site, folder, soname)
        if os.path.isabs(path) and os.path.exists(path):
            return path
    return soname


def _loads(library: str, mode: int) -> bool:
    try:
        ctypes.CDLL(library, mode=mode)
    except OSError:
        return False
    return True


def warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
