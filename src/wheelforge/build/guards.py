"""Refusing a build that ended well, but whose wheel is incomplete, faulty or not of its own making."""

import json
import mmap
import os
import re
import shutil
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.build.explain import explain
from wheelforge.build.source_advice import switch_advice
from wheelforge.build.workspace import Workspace
from wheelforge.check.names import file_matches
from wheelforge.check.result import FileResult
from wheelforge.compiler.journal import Call, Journal
from wheelforge.compiler.launcher.device_code import (
    CUBIN_HEADER,
    cubin_size,
    fatbin_spans,
    fingerprint,
    mapped,
)
from wheelforge.compiler.launcher.options import PROBE_FOLDER
from wheelforge.compiler.launcher.settings import PROJECT
from wheelforge.compiler.parts import refuse_placeholders
from wheelforge.project.sources import lfs
from wheelforge.project.sources.git import Git
from wheelforge.project.sources.source_tree import SourceTree
from wheelforge.support.errors import BuildError, CheckError, InputError
from wheelforge.support.text import listed

_MAIN_FUNCTION = re.compile(rb"\bint\s+main\s*\(")
_MODULE_SIGN = re.compile(rb"PyInit_|PyMODINIT_FUNC|_MODULE\b|__global__")
_EXTENSION_MODULE = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$")


def refuse_swallowed_failures(workspace: Workspace, journal: Journal) -> None:
    """Refuse a build that went on after one of the project's sources did not compile."""
    failed = swallowed_failures(journal, workspace.source, workspace.cell.may_fail)
    if failed:
        raise BuildError(
            f"{listed(failed)} did not compile, and the project's build went on regardless\n"
            "  The wheel is probably incomplete. The log has the compiler's error.\n"
            f"  If that code is optional, add `may-fail: {json.dumps(failed)}` to the matrix"
            + _cause_in_log(workspace)
        )


def swallowed_failures(journal: Journal, source: SourceTree, may_fail: Sequence[str]) -> list[str]:
    """List the project's sources that did not compile, and its modules that did not link."""
    failures: list[str] = []
    for call in journal.failed_calls:
        if call.output == "/dev/null" or PROBE_FOLDER.search(call.folder):
            continue
        failures += _own_sources(call, source)
        if call.output and not call.sources and _EXTENSION_MODULE.search(call.output):
            failures.append(PurePosixPath(call.output).name)
    return [name for name in dict.fromkeys(failures) if not _matches(name, may_fail)]


def _own_sources(call: Call, source: SourceTree) -> Iterator[str]:
    """Yield the project's sources in a call. Generated files and programs with a `main` count as probes."""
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


def refuse_unstaged(missing: Sequence[str], source: SourceTree, matrix: Path) -> None:
    """Refuse a build that looked for a file of the checkout which its copy lacks, and went on without it.

    `missing` are the paths beside the project's folder that the build did not find.
    """
    if source.repository is None:
        return
    root = source.repository.root
    # Staging has applied git's own files, such as .gitignore.
    present = [name for name in missing if (root / name).exists() and not Path(name).name.startswith(".git")]
    if not present:
        return
    tracked = set(map(Path, Git(root).entries("ls-files")))
    folders = {folder for path in tracked for folder in path.parents}
    wanted = []
    for path in map(Path, present):
        is_in_submodule = not tracked.isdisjoint(path.parents)
        if path in tracked or path in folders or is_in_submodule:
            wanted.append(str(path))
    if wanted:
        raise InputError(
            f"the build looked for {listed(sorted(set(wanted)))}, which the checkout has outside the "
            "project's folder, and went on without\n"
            f"  To stage the whole checkout, write `{_matrix_line(root, source, matrix)}` in the matrix"
        )


def _matrix_line(root: Path, source: SourceTree, matrix: Path) -> str:
    project = {"path": os.path.relpath(root, matrix.resolve().parent), "subdirectory": str(source.subfolder)}
    return f"project: {json.dumps(project, ensure_ascii=False)}"


def refuse_faulty_wheel(workspace: Workspace, wheel: Path, check: FileResult) -> None:
    """Refuse a wheel that failed its check, or has placeholders, ready-made device code or LFS pointers."""
    refuse_placeholders(wheel, check.inventory)
    _refuse_failed_check(workspace, wheel, check)
    _refuse_ready_made_code(workspace, wheel, check.inventory)
    lfs.require_no_pointer_in(wheel, workspace.source.lfs_pointers)


def _refuse_failed_check(workspace: Workspace, wheel: Path, check: FileResult) -> None:
    if check.ok:
        return
    cause = _cause_in_log(workspace)
    if any(finding.code == "no-kernels" for finding in check.findings):
        cause += switch_advice(workspace.source, workspace.cell, workspace.log)
    for finding in check.findings:
        workspace.write(f"{finding.severity}[{finding.code}] {finding.binary or ''}: {finding.message}")
    raise CheckError(f"the wheel failed its check; it is kept as {_keep_rejected(workspace, wheel)}{cause}")


def _refuse_ready_made_code(workspace: Workspace, wheel: Path, inventory: Inventory) -> None:
    scratch = workspace.folder / "provenance"
    files = _ready_made_files(wheel, inventory, workspace.read_journal(), workspace.cell.prebuilt, scratch)
    if files:
        raise CheckError(
            f"this build did not compile the device code in {listed(files)}; "
            f"the wheel is kept as {_keep_rejected(workspace, wheel)}\n"
            "  The project packed, downloaded or linked a ready-made library. If it is meant to, "
            f"add `prebuilt: {json.dumps(files)}` to the matrix"
        )


def _ready_made_files(
    wheel: Path, inventory: Inventory, journal: Journal, prebuilt: Sequence[str], scratch: Path
) -> list[str]:
    """List the wheel's files with device code that this build did not make, but for the `prebuilt` ones."""
    found = []
    made = {*journal.device_code, *journal.nvidia_code}  # The lock fixes the toolkit's static libraries.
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
                if not _was_made(binary, data, made):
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
    """Whether the build made each cubin that lies in this range as plain data, outside any fatbin."""
    for cubin in CUBIN_HEADER.finditer(data, start, end):
        offset = cubin.start()
        if fingerprint(data[offset : offset + cubin_size(cubin[0])]) in made:
            continue
        # A file may go on after its tables, so the size of each known one is tried.
        sizes = {int(known.partition(" ")[0]) for known in made}
        if not any(fingerprint(data[offset : offset + size]) in made for size in sizes):
            return False
    return True


def _cause_in_log(workspace: Workspace) -> str:
    """Return a line to append to a message, if the log of a build that ended well shows a known cause."""
    with workspace.log.open(encoding="utf-8") as log:
        cause = explain(log, 0).cause
    return f"\n{cause}" if cause else ""


def _keep_rejected(workspace: Workspace, wheel: Path) -> Path:
    return Path(shutil.copy(wheel, workspace.log.with_name(wheel.name + ".rejected")))


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(file_matches(name, pattern) for pattern in patterns)
