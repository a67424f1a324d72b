"""A fingerprint of what the matrix says of a cell."""

import dataclasses
from collections.abc import Mapping

from wheelforge.digest import digest
from wheelforge.matrix.cell import Cell


def settings_digest(cell: Cell) -> str:
    """The same for cells that differ only in Python, on every machine and in every folder."""
    return digest(_plain(dataclasses.replace(cell, python="")))


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value
