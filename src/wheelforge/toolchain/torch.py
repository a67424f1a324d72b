"""Getting the build of torch that is for a cell's CUDA, and nothing else from the torch index."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from wheelforge.plan.cell import Cell
from wheelforge.platform import Platform
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.redaction import redact
from wheelforge.toolchain import pypi
from wheelforge.toolchain.libraries import index_for_torch

_CUDA_IN_LABEL = re.compile(r"\bcu(\d+)(\d)\b")
_CUDA_IN_VERSION_FILE = re.compile(r"""^cuda\b.*= *['"](\d+\.\d+)""", re.MULTILINE)
_NO_CUDA = "no CUDA"


def requirement(cell: Cell) -> list[str]:
    """Return the requirement for the cell's torch, in a list that is empty if it has none."""
    if cell.torch is None:
        return []
    return [f"torch=={cell.torch}.*" if cell.torch.count(".") == 1 else f"torch=={cell.torch}"]


def resolve_for_cell(cell: Cell, requires: Sequence[str], python: Path) -> pypi.Resolution:
    """Pin the requirements.

    torch comes from the usual index if that build is for the cell's CUDA, and else from the torch index.
    """
    if not (cell.torch and cell.torch_index):
        usual = pypi.resolve(requires, python, cell.platform)
        if not cell.torch or _built_for(usual.pins) == _wanted_build(cell):
            return usual
    resolution = resolve_with_index(cell, requires, python)
    _refuse_other_build(cell, pypi.versions(resolution.pins)["torch"], _built_for(resolution.pins))
    return resolution


def resolve_with_index(cell: Cell, requires: Sequence[str], python: Path) -> pypi.Resolution:
    """Pin the requirements, with torch from the torch index.

    That index also has old copies of common packages, so it gives only what no other can.
    """
    url = index_for_torch(cell)
    label = Version(_offered_torch(cell, python)).local
    candidates = pypi.versions(pypi.resolve(requires, python, cell.platform, pypi.Index(url)).pins)
    # torchvision and its like are built for one torch, and carry its label.
    own = {"torch"}
    for name, version in candidates.items():
        if label and Version(version).local == label:
            own.add(name)

    def attempt() -> pypi.Resolution:
        return pypi.resolve(requires, python, cell.platform, pypi.Index(url, tuple(sorted(own))))

    # First add what the usual index lacks altogether, and only then what it has in other versions.
    for exact in (False, True):
        with contextlib.suppress(pypi.NoSolutionError):
            return attempt()
        for name, version in candidates.items():
            wanted = f"{name}=={version}" if exact or Version(version).local else name
            if name not in own and not _usual_index_has(wanted, python, cell.platform):
                own.add(name)
    return attempt()


def check_installed(cell: Cell, pins: pypi.Pins, site: Path) -> None:
    """Raise unless the installed torch is built for the cell's CUDA.

    torch's own record of its build decides. That also covers a torch that has no label, and any lock.
    """
    record = site / "torch" / "version.py"
    if record.exists():
        found = _CUDA_IN_VERSION_FILE.search(record.read_text("utf-8"))
        built_for = f"CUDA {found[1]}" if found else _NO_CUDA
    else:
        built_for = _built_for(pins) or _NO_CUDA
    _refuse_other_build(cell, pypi.versions(pins).get("torch", cell.torch), built_for)


def _offered_torch(cell: Cell, python: Path) -> str:
    """Return the version of the cell's torch on the torch index."""
    index = pypi.Index(index_for_torch(cell), ("torch",))
    try:
        offered = pypi.resolve(requirement(cell), python, cell.platform, index, alone=True)
    except pypi.NoSolutionError as error:
        kind = InputError if cell.torch_index else UnavailableError
        raise kind(
            f"{redact(index.url)} has no torch {cell.torch} for Python {cell.python} on {cell.platform}: "
            f"{_way_out(cell)}\n  {error}"
        ) from None
    return pypi.versions(offered.pins)["torch"]


def _usual_index_has(wanted: str, python: Path, target: Platform) -> bool:
    try:
        pypi.resolve([wanted], python, target, alone=True)
    except pypi.NoSolutionError:
        return False
    return True


def _built_for(pins: pypi.Pins) -> str | None:
    """Tell torch's CUDA from its version's label, or else from the CUDA runtime that it requires."""
    label = Version(pypi.versions(pins).get("torch", "0")).local or ""
    if found := _CUDA_IN_LABEL.search(label):
        return f"CUDA {found[1]}.{found[2]}"
    if label.startswith(("cpu", "rocm", "xpu")):
        return _NO_CUDA
    if runtime := pypi.pinned_version(pins, r"nvidia-cuda-runtime(-cu\d+)?"):
        return f"CUDA {Version(runtime).major}.{Version(runtime).minor}"
    return None


def _wanted_build(cell: Cell) -> str:
    return f"CUDA {cell.toolkit}" if cell.toolkit else _NO_CUDA


def _refuse_other_build(cell: Cell, version: str | None, built_for: str | None) -> None:
    if built_for not in (None, _wanted_build(cell)):
        raise InputError(
            f"torch {version} is built for {built_for}, "
            f"but the cell for {_wanted_build(cell)}: {_way_out(cell)}"
        )


def _way_out(cell: Cell) -> str:
    return f"set `torch-index` to an index with a {cell.cuda_tag} build, and run `wheelforge lock`"
