"""Installing a wheel for its test and running that test: the same after a build and on a GPU machine."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from wheelforge.build.testing.forcing import forced_for
from wheelforge.plan.cell import Cell
from wheelforge.support.shell import shell_command
from wheelforge.toolchain.venv import site_packages
from wheelforge.wheel.contents import read_wheel
from wheelforge.wheel.tree import installed_path

_PREFER_WHEEL = Path(__file__).with_name("scripts") / "prefer_wheel.py"


def install_for_test(
    install: Callable[[Sequence[str]], None], venv: Path, cell: Cell, wheel: Path, extras: str = ""
) -> None:
    """Give the environment what a test needs. `install` is uv in a build, and pip on a GPU machine."""
    install([*requirements_of(cell, wheel, extras), *cell.test_requires])
    _prefer_wheel(venv, wheel)


def requirements_of(cell: Cell, wheel: Path, extras: str = "") -> list[str]:
    """The wheel; for a bundle, also the torch and NVIDIA's libraries that the cell's build needs."""
    requirements = [f"{wheel}{extras}"]
    if build := forced_for(cell, wheel).build:
        if build.extra in read_wheel(wheel).metadata.all("Provides-Extra"):
            requirements.append(f"{wheel}[{build.extra}]")
        if build.torch:
            requirements.append(f"torch=={build.torch}")
    return requirements


def test_command(cell: Cell, project: Path, wheel: Path, matrix_dir: Path) -> list[str]:
    return shell_command(cell.test or "", project=project, wheel=wheel, matrix_dir=matrix_dir.resolve())


def test_names(cell: Cell, placeholder: str) -> bool:
    return f"{{{placeholder}}}" in (cell.test or "")


def _prefer_wheel(venv: Path, wheel: Path) -> None:
    """Keep the source tree from standing in for the wheel that is installed in this environment."""
    top_level = set()
    for member in read_wheel(wheel).members:
        folder_or_file = installed_path(member).parts[0]
        top_level.add(folder_or_file.partition(".")[0])
    packages = sorted(top_level - {"test", "tests"})
    site = site_packages(venv)
    shutil.copyfile(_PREFER_WHEEL, site / "_wheelforge.py")
    (site / "_wheelforge.pth").write_text(f"import _wheelforge; _wheelforge.prefer(*{packages!a})\n")
