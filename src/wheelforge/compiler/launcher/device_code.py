"""Noting the device code that a build makes, so that wheelforge can tell it from what came ready-made."""

import contextlib
import hashlib
import mmap
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import journal
from .options import OUTPUT, option_value
from .settings import KIT, LauncherSettings
from .steps import run_directly

# The magic number, version 1 and a header of 16 bytes. The size of the entries follows.
_FATBIN_START = re.compile(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)))
_FATBIN_HEADER_SIZE = 16


@contextlib.contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    """Map a file into memory, since a library may be too large to read. The file must not be empty."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def fingerprint(code: bytes | mmap.mmap) -> str:
    """Identify a piece of device code by its size and hash."""
    return f"{len(code)} {hashlib.sha256(code).hexdigest()}"


def fatbin_spans(data: mmap.mmap) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each fatbin in an object or library. A linker copies them unchanged."""
    end = 0
    while found := _FATBIN_START.search(data, end):
        size = int.from_bytes(data[found.end() : found.end() + 8], "little")
        end = found.start() + _FATBIN_HEADER_SIZE + size
        if end > len(data):  # These bytes only look like a header.
            end = found.end()
        else:
            yield found.start(), end


def note_device_code(settings: LauncherSettings, output: Path) -> None:
    """Note the fingerprint of the whole file, which may be a cubin or PTX, and of each fatbin in it."""
    if not output.is_file() or output.stat().st_size == 0:
        return
    with mapped(output) as data:
        fingerprints = {fingerprint(data)}
        for start, end in fatbin_spans(data):
            fingerprints.add(fingerprint(data[start:end]))
    journal.note(settings, "device-code", *fingerprints)


def note_toolkit_archives(link_words: Sequence[str], settings: LauncherSettings) -> None:
    """Note the device code of the toolkit's static libraries in a link, such as cudadevrt, as the build's."""
    kit = settings.real_folder(KIT)
    for word in link_words:
        name = f"lib{word.removeprefix('-l')}.a" if word.startswith("-l") else Path(word).name
        if kit and name.endswith(".a"):
            note_device_code(settings, kit / "lib64" / name)


def run_device_tool(command: Sequence[str], settings: LauncherSettings) -> None:
    """Run ptxas, nvlink or fatbinary without the cache, and note the device code that it makes."""
    run_directly(command, settings)
    if output := option_value(command, *OUTPUT, "--create", "-create"):
        note_device_code(settings, Path(output))
