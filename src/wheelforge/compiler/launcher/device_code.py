"""Noting the device code that a build makes, so that wheelforge can tell it from what came ready-made."""

import contextlib
import hashlib
import mmap
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import journal
from .options import option_value
from .settings import KIT, Settings
from .steps import run_directly

# The magic number, version 1 and a header of 16 bytes. The size of the entries follows.
_FATBIN_START = re.compile(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)))
_FATBIN_HEADER_SIZE = 16


@contextlib.contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap]:
    """A library may be larger than the memory. The file must not be empty."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def fingerprint(code: bytes | mmap.mmap) -> str:
    return f"{len(code)} {hashlib.sha256(code).hexdigest()}"


def fatbin_spans(data: mmap.mmap) -> Iterator[tuple[int, int]]:
    """Where each fatbin in an object or library starts and ends. A linker copies them unchanged."""
    end = 0
    while found := _FATBIN_START.search(data, end):
        size = int.from_bytes(data[found.end() : found.end() + 8], "little")
        end = found.start() + _FATBIN_HEADER_SIZE + size
        if end > len(data):  # These bytes only look like a header.
            end = found.end()
        else:
            yield found.start(), end


def note_device_code(settings: Settings, output: Path) -> None:
    """The file as a whole, which may be a cubin or PTX, and each fatbin in it."""
    if not output.is_file() or output.stat().st_size == 0:
        return
    with mapped(output) as data:
        fingerprints = {fingerprint(data)}
        for start, end in fatbin_spans(data):
            fingerprints.add(fingerprint(data[start:end]))
    journal.note(settings, "device-code", *fingerprints)


def note_toolkit_archives(link_words: Sequence[str], settings: Settings) -> None:
    """The device code of a static library such as cudadevrt is the locked toolkit's, and so the build's."""
    kit = settings.real_folder(KIT)
    for word in link_words:
        name = f"lib{word.removeprefix('-l')}.a" if word.startswith("-l") else Path(word).name
        if kit and name.endswith(".a"):
            note_device_code(settings, kit / "lib64" / name)


def run_device_tool(command: Sequence[str], settings: Settings) -> None:
    """ptxas, nvlink or fatbinary, called by the project itself."""
    run_directly(command, settings)
    if output := option_value(command, "-o", "--output-file", "--create", "-create"):
        note_device_code(settings, Path(output))
