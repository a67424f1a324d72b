"""For `build --part`: what stands in for the CUDA objects of other parts, and for all linked from them.

They are made past the cache, and only in the build's scratch folders. Each holds the names of the CUDA files
that it stands for. An object cannot be linked in earnest: it needs a hidden symbol that nothing defines.
A program or library writes into the journal if it is run or loaded.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from .device_code import mapped
from .settings import KIT, PROJECT, Settings
from .steps import StepFailed

MARK = re.compile(rb"wheelforge-placeholder:([0-9a-f]{16})")

_OBJECT = """
.section .init_array, "aw"
.hidden this_object_is_a_placeholder_from_wheelforge_build_part
.quad this_object_is_a_placeholder_from_wheelforge_build_part
.section .rodata
.asciz "{marks}"
"""
_LINKED = """
#include <fcntl.h>
#include <unistd.h>
const char marks[] = "{marks}";
static const char line[] = "{event} {names}\\n";
__attribute__((constructor)) static void note(void) {{
  int journal = open("{journal}", O_WRONLY | O_APPEND);
  write(journal, line, sizeof line - 1);
  close(journal);
}}
int main(void) {{ return 1; }}
"""


def names_in(file: Path) -> set[str]:
    """Of the CUDA files that an object, archive or library holds a placeholder for."""
    if not file.stat().st_size:
        return set()
    with mapped(file) as data:
        if data[:4] not in (b"\x7fELF", b"!<ar"):
            return set()
        return {name.decode() for name in MARK.findall(data)}


def is_scratch(path: Path, settings: Settings) -> bool:
    """Whether the file goes when the build ends. A link or a mount can lead out of the project's copy."""
    real = path.resolve()
    if not real.parent.is_dir() or (real.exists() and not real.is_file()):
        return False
    for folder in (settings.real_folder(PROJECT), os.environ.get("TMPDIR", "/tmp")):
        if folder and real.is_relative_to(Path(folder).resolve()):
            return real.parent.stat().st_dev == Path(settings.real_folder(PROJECT) or "").stat().st_dev
    return False


def write_object(output: Path, names: Iterable[str], settings: Settings) -> None:
    _gcc(["-c", "-x", "assembler"], _OBJECT.format(marks=_marks(names)), output, settings)


def write_linked(output: Path, names: Iterable[str], words: Sequence[str], settings: Settings) -> None:
    """A program or library, as the words of the link ask."""
    is_library = "-shared" in words or "--shared" in words
    names = sorted(names)
    text = _LINKED.format(
        marks=_marks(names),
        event="placeholder-loaded" if is_library else "placeholder-run",
        names=" ".join(names),
        journal="".join(f"\\{byte:03o}" for byte in os.fsencode(settings.journal)),
    )
    # CMake's install step fails unless it finds the search path that it asked for.
    flags = [word for word in words if word.startswith(("-Wl,-rpath,", "-Wl,-rpath="))]
    if is_library:
        flags.append("-shared")
    _gcc([*flags, "-fPIC", "-w", "-x", "c"], text, output, settings)


def _marks(names: Iterable[str]) -> str:
    return " ".join(f"wheelforge-placeholder:{name}" for name in sorted(names))


def _gcc(flags: list[str], text: str, output: Path, settings: Settings) -> None:
    command = [f"{settings.real_folder(KIT)}/bin/gcc", *flags, "-", "-o", str(output)]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:
        raise StepFailed(1, done.stderr)
