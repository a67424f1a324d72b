"""An environment as it was found, before any binary is read."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_LOADED_FILE = re.compile(r"\.(?:so(?:\.[0-9]+)*|pyd|dll|cubin|fatbin|ptx)$")


class Unread(NamedTuple):
    """Files of a distribution that could not be found or read, and may hold GPU code."""

    fact: str
    """What a baseline knows the finding by."""
    reason: str


@dataclass(eq=False)
class Distribution:
    """A Python distribution or a conda package. Its files go by the names that they have in a wheel."""

    name: str
    version: str
    """Empty for files that no metadata describes."""
    path: Path
    """Its metadata, or its wheel."""
    is_wheel: bool = False
    requires: tuple[str, ...] = ()
    files: dict[str, Path] = field(default_factory=dict)
    """Where each file is. Empty for a wheel."""
    unread: list[Unread] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".rstrip()


@dataclass
class Environment:
    """The distributions that are checked together."""

    source: str
    """The path or the requirements files, as the user named them."""
    distributions: list[Distribution] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was read in another way than usual, or not at all."""
    library_folders: tuple[Path, ...] = ()
    """The folders that its interpreter has the dynamic linker search."""


def is_named_as_binary(name: str) -> bool:
    """Whether the name is that of a file which a program loads: a library, or device code."""
    return _LOADED_FILE.search(name) is not None
