"""All that is read from one file before it is judged."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Literal

from wheelforge.binary.inventory import Inventory
from wheelforge.check.module_use import Use
from wheelforge.wheel.build_map import BuildMap
from wheelforge.wheel.contents import RecordRow, WheelContents
from wheelforge.wheel.name import escape

Reader = Literal["native", "cuobjdump", "both"]

_WHEEL_FILE = re.compile(r"([^/]+\.dist-info)/WHEEL")


@dataclass(frozen=True)
class FileContents:
    """A file's device code and, if it is a wheel, its metadata and its loader's map."""

    inventory: Inventory
    wheel: WheelContents | None = None
    actual_record: Mapping[str, RecordRow] = field(default_factory=dict)
    """The RECORD rows that the wheel's members really have."""
    build_map: BuildMap | None = None
    """The map of a split wheel or a bundle."""
    module_uses: Mapping[str, Use] = field(default_factory=dict)
    """How Python code loads each library that is named like a module and cannot be imported."""
    reader: Reader = "native"
    """Which reader made the inventory. With `both` it is the native reader's."""
    disagreements: Sequence[str] = ()
    """Where the native reader and cuobjdump differ, if both were run."""

    @property
    def bundle(self) -> BuildMap | None:
        """The map, if its builds are cells. Each of them is judged as a wheel of its own."""
        return self.build_map if self.build_map and self.build_map.is_bundle else None

    @property
    def split(self) -> BuildMap | None:
        """The map, if its builds are groups. They are judged together, as one cell."""
        return None if self.bundle else self.build_map


def is_wheel(inventory: Inventory) -> bool:
    """Whether a file is a wheel, also if it was saved under another name."""
    return has_wheel_suffix(inventory) or dist_info_of(inventory) is not None


def distribution_of(inventory: Inventory) -> str:
    """Return the escaped name of a wheel's distribution. Empty for another file."""
    name = PurePath(inventory.path).name if has_wheel_suffix(inventory) else dist_info_of(inventory)
    return escape((name or "").partition("-")[0])


def has_wheel_suffix(inventory: Inventory) -> bool:
    return PurePath(inventory.path).suffix.lower() == ".whl"


def dist_info_of(inventory: Inventory) -> str | None:
    """Return a wheel's one dist-info folder. None for any other file, such as a zip of installed packages."""
    folders = []
    for member in inventory.sizes:
        if found := _WHEEL_FILE.fullmatch(member):
            folders.append(found[1])
    if len(folders) != 1 or f"{folders[0]}/INSTALLER" in inventory.sizes:
        return None
    return folders[0]
