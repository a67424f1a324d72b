"""The preprocessor's output, and the line markers in it."""

import os
import re
from collections.abc import Iterable
from functools import cache

from .settings import Settings

MARKER = re.compile(rb'\n# (\d+) "([^"\n]*)"([ \d]*)(?=\n)')


def with_stable_names(text: bytes, settings: Settings) -> tuple[bytes, list[str]]:
    """The text with stable folder names in its line markers, and the real files that they named."""
    files: list[str] = []

    @cache
    def stable(file: bytes) -> bytes:
        files.append(os.fsdecode(file))
        return os.fsencode(settings.stable(files[-1]))

    renamed = MARKER.sub(
        lambda found: b'\n# %b "%b"%b' % (found[1], stable(found[2]), found[3]), b"\n" + text
    )
    return renamed[1:], [file for file in files if not file.startswith("<") and not file.endswith("//")]


def includes_python(files: Iterable[str]) -> bool:
    return any(file.endswith("/Python.h") for file in files)
