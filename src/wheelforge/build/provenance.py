"""Checking a build against its journal: did it compile all that it tried, and all that its wheel holds?"""

import mmap
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.names import file_matches
from wheelforge.compiler.journal import PROBE_FOLDER, Call, Journal
from wheelforge.compiler.launcher.device_code import fatbin_spans, fingerprint, mapped
from wheelforge.compiler.launcher.settings import PROJECT
from wheelforge.project.sources.tree import SourceTree

_MAIN_FUNCTION = re.compile(rb"\bint\s+main\s*\(")
_MODULE_SIGN = re.compile(rb"PyInit_|PyMODINIT_FUNC|_MODULE\b|__global__")
_EXTENSION_MODULE = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$")
# An ELF header whose machine is 190, which is CUDA.
_CUBIN_START = re.compile(rb"\x7fELF.{14}\xbe\x00", re.DOTALL)


def swallowed_failures(journal: Journal, source: SourceTree, may_fail: Sequence[str]) -> list[str]:
    """The project's sources that did not compile, and its modules that did not link."""
    failures: list[str] = []
    for call in journal.failed_calls:
        if call.output == "/dev/null" or PROBE_FOLDER.search(call.folder):
            continue
        failures += _own_sources(call, source)
        if call.output and not call.sources and _EXTENSION_MODULE.search(call.output):
            failures.append(PurePosixPath(call.output).name)
    return [name for name in dict.fromkeys(failures) if not _matches(name, may_fail)]


def _own_sources(call: Call, source: SourceTree) -> Iterator[str]:
    """Without feature probes: sources that the build generated, and small programs with a `main`."""
    project = PurePosixPath(PROJECT, source.prefix)
    for path in map(PurePosixPath, call.sources):
        if not path.is_relative_to(project):
            continue
        name = str(path.relative_to(project))
        if name in source.files:
            text = (source.root / name).read_bytes()
            if _MODULE_SIGN.search(text) or not _MAIN_FUNCTION.search(text):
                yield name
        elif (cython_source := str(PurePosixPath(name).with_suffix(".pyx"))) in source.files:
            yield cython_source


def ready_made_files(
    wheel: Path, inventory: Inventory, journal: Journal, prebuilt: Sequence[str], scratch: Path
) -> list[str]:
    """The wheel's files with device code that this build did not make, and that the matrix does not name."""
    found = []
    with zipfile.ZipFile(wheel) as archive:
        members = set(archive.namelist())
        for binary in inventory.binaries:
            if not binary.fatbins or _matches(binary.path, prebuilt):
                continue
            if binary.path not in members:  # It lies in an archive within the wheel.
                found.append(binary.path)
                continue
            file = Path(archive.extract(binary.path, scratch))
            with mapped(file) as data:
                if not _was_made(binary, data, journal.device_code):
                    found.append(binary.path)
            file.unlink()
    return found


def _was_made(binary: Binary, data: mmap.mmap, made: Collection[str]) -> bool:
    if binary.format in ("cubin", "ptx"):
        return fingerprint(data) in made
    searched_to = 0
    for start, end in fatbin_spans(data):
        if fingerprint(data[start:end]) not in made or not _cubins_were_made(data, searched_to, start, made):
            return False
        searched_to = end
    return _cubins_were_made(data, searched_to, len(data), made)


def _cubins_were_made(data: mmap.mmap, start: int, end: int, made: Collection[str]) -> bool:
    """Of the cubins that lie in a library as plain data, outside any fatbin."""
    for cubin in _CUBIN_START.finditer(data, start, end):
        sizes = {int(known.partition(" ")[0]) for known in made}
        offset = cubin.start()
        # A bare cubin's end is not marked, so the size of each known file is tried.
        if not any(fingerprint(data[offset : offset + size]) in made for size in sizes):
            return False
    return True


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(file_matches(name, pattern) for pattern in patterns)
