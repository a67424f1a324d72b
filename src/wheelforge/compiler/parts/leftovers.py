"""Keeping a part's placeholders out of wheels, should a project have copied one to where it lasts."""

import zipfile
from pathlib import Path

from wheelforge.binary.inventory import Inventory
from wheelforge.compiler.launcher.placeholders import MARK
from wheelforge.support.errors import BuildError

_LARGEST_PLACEHOLDER = 2**20


def refuse_placeholders(wheel: Path, inventory: Inventory) -> None:
    """Only a library or program can get this far, since a placeholder object does not link."""
    binaries = {binary.path for binary in inventory.binaries}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            may_be_one = member.filename in binaries and member.file_size <= _LARGEST_PLACEHOLDER
            if may_be_one and MARK.search(archive.read(member)):
                raise BuildError(
                    f"{member.filename} is a placeholder from `build --part`, which the project's build kept "
                    "outside its own folder. Delete that copy, and build again"
                )
