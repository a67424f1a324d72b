"""The preprocessor's output, and the line markers in it."""

import os
import re
from functools import cache

from .settings import LauncherSettings

MARKER = re.compile(rb'\n# (\d+) "([^"\\\n]*(?:\\.[^"\\\n]*)*)"([ \d]*)(?=\n)')
"""A line marker: the line, the file, and flags (1 where a file is entered, 2 on return to one)."""


class Preprocessed:
    """The text of one preprocessed source, and the files that it was made from."""

    def __init__(self, output: bytes, settings: LauncherSettings) -> None:
        self.real_names: dict[bytes, str] = {}
        """For the stable name of each file that the preprocessor opened, its real one."""

        @cache
        def stable(file: bytes) -> bytes:
            return os.fsencode(settings.stable(os.fsdecode(file)))

        def rename(marker: re.Match[bytes]) -> bytes:
            line, file, flags = marker.groups()
            # Any other marker may come from `#line`, and name a file that was never read.
            opened = flags.startswith(b" 1") or marker.start() == 0
            if opened and not file.startswith(b"<"):
                self.real_names[stable(file)] = _unescaped(file)
            return b'\n# %b "%b"%b' % (line, stable(file), flags)

        self.text = MARKER.sub(rename, b"\n" + output)[1:]
        """The output, with stable folder names in its line markers."""

    @property
    def files(self) -> list[str]:
        return list(self.real_names.values())

    def real_name_at(self, position: int) -> str:
        """Return the real name of the file that the text at this position comes from."""
        start = self.text.rfind(b"\n# ", 0, position)
        marker = MARKER.match(self.text, max(start, 0))
        name = marker[2] if marker else b""
        return self.real_names.get(name, os.fsdecode(name))


def _unescaped(file: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\(.)", rb"\1", file))
