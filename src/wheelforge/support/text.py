"""Escaping untrusted text, and formatting sizes, counts and lists."""

import re
from collections.abc import Iterable

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub's runner obeys `::name` at the start of a line and `##[name]` anywhere in it.
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Escape what a terminal or a CI runner would obey. Newlines and tabs stay."""
    escaped = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    return _WORKFLOW_COMMAND.sub(lambda found: found[0] + "\\", escaped)


def count(number: int, noun: str) -> str:
    """Write a number with its noun, such as `1 kernel` or `1,200 kernels`."""
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def listed(items: Iterable[object], most: int | None = None) -> str:
    """Join the items with commas, and show at most `most`: `a, b and 3 more`."""
    names = list(map(str, items))
    shown = names[:most]
    text = ", ".join(shown)
    if len(names) > len(shown):
        text += f" and {len(names) - len(shown):,} more"
    return text


def format_size(size: int) -> str:
    """Write a number of bytes in binary units, such as `1.5 MiB`."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"
