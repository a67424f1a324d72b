"""Finding a short string in megabytes of data, many times as fast as `bytes.find`."""

from collections.abc import Iterator

import stringzilla


def find(data: bytes, needle: bytes, start: int, end: int) -> int:
    """Do what `data.find(needle, start, end)` does, for positions that are not negative."""
    found: int = stringzilla.find(data, needle, start, end)
    return found


def find_all(data: bytes, needle: bytes, end: int) -> Iterator[int]:
    """Yield the position of each match that lies before the end."""
    position = -1
    while (position := find(data, needle, position + 1, end)) >= 0:
        yield position
