"""Making a bundle or a split wheel load each of its builds in turn, whichever suits the machine."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from wheelforge.cuda import Gpu
from wheelforge.plan.cell import Cell
from wheelforge.support.errors import CheckError
from wheelforge.toolchain.venv import site_packages
from wheelforge.wheel.build_map import Build, BuildMap, read_build_map
from wheelforge.wheel.runtime.formats import BUNDLE_VARIABLE, GPU_VARIABLE

_ONE_BUILD = Path(__file__).parents[1] / "scripts" / "one_build.py"
_VARIABLES = [BUNDLE_VARIABLE, GPU_VARIABLE]


@dataclass(frozen=True)
class Forced:
    """What a wheel is made to load. For a plain wheel, all is None."""

    bundle: BuildMap | None = None
    build: Build | None = None
    """One of the bundle's builds."""
    split: BuildMap | None = None
    """The map of the split wheel, or of that build if it is split."""
    group: Build | None = None
    """One of the split's groups. None leaves the choice to the machine."""

    @property
    def values(self) -> list[str]:
        """The values of the loader's two variables."""
        gpu: Gpu | str = ""
        if self.group:
            gpu = self.group.gpus[0] if self.group.gpus else self.group.targets[0].gpu
        return [self.build.name if self.build else "", str(gpu)]

    @property
    def prefix(self) -> list[str]:
        """The words to put before a command."""
        words = [f"{name}={value}" for name, value in zip(_VARIABLES, self.values, strict=True) if value]
        return ["env", *words] if words else []

    @property
    def copies(self) -> set[str]:
        """The copies that the loader may open."""
        files = dict(self.build.files) if self.build else {}
        of_groups = set()
        for group in self.split.builds if self.split else ():
            for name in group.files.values():
                copy = files.pop(name, name)
                if self.group in (None, group):
                    of_groups.add(copy)
        return of_groups.union(files.values())

    @property
    def absent(self) -> set[str]:
        """The placeholders of the files that only other builds or groups have."""
        absent: set[str] = set()
        if self.bundle and self.build:
            absent |= self.bundle.placeholders - self.build.placeholders
        if self.split and self.group:
            absent |= self.split.placeholders - self.group.placeholders
        return absent

    def each_group(self) -> list["Forced"]:
        """Force each group of the split in turn. Without a split, there is only this one."""
        groups = self.split.builds if self.split else ()
        return [replace(self, group=group) for group in groups] or [self]


def forced_for(cell: Cell, wheel: Path) -> Forced:
    """Find the cell's build in the wheel."""
    build_map = read_build_map(wheel)
    if build_map is None or not build_map.is_bundle:
        return Forced(split=build_map)
    build = build_map.named(cell.build_name)
    if build is None:
        raise CheckError(f"{wheel.name} lacks the build {cell.build_name}")
    return Forced(build_map, build, build.split)


def refuse_other_builds(venv: Path, own: Forced) -> None:
    """Make each Python of this environment fail if it has opened a copy that the loader would not."""
    copies = own.copies
    for build in own.bundle.builds if own.bundle else ():
        copies |= Forced(own.bundle, build, build.split).copies
    if not copies:
        return
    others = {" ".join(each.values): sorted(copies - each.copies) for each in (own, *own.each_group())}
    site = site_packages(venv)
    shutil.copyfile(_ONE_BUILD, site / "_one_build.py")
    (site / "_one_build.pth").write_text(f"import _one_build; _one_build.watch({_VARIABLES!a}, {others!a})\n")
