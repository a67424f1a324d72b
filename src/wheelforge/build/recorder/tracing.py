"""Running a build's commands under the tracer, and reading its log."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelforge.build.recorder.tracer.log import Fingerprint
from wheelforge.build.workspace import Toolchain, Workspace
from wheelforge.compiler.cache import shared_folders
from wheelforge.support.folders import plain_root

_TRACER = Path(__file__).with_name("tracer")
# The C library asks these who the user is, which is no more an input than the time of day.
_USER_DATABASES = ("/run/nscd/", "/run/nslcd/", "/run/systemd/userdb/", "/var/lib/sss/", "/run/samba/")


@dataclass(frozen=True)
class Access:
    """One use of a path by a build."""

    use: str
    """`look`, `read`, `list`, `write` or `socket`."""
    path: str
    before: Fingerprint
    """The path's status just before the use."""


@dataclass
class Trace:
    """What a cell's builds did with this machine, outside the project and the toolchain."""

    accesses: list[Access] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """Why they may have read more than that."""
    missing: list[str] = field(default_factory=list)
    """What they did not find in the copy of the checkout, outside the project's folder."""


def tracer_command(
    workspace: Workspace, toolchain: Toolchain, venv: Path, copy: Path, watched: Sequence[Path] = (Path("/"),)
) -> list[str]:
    """Return the words to put before a command. Only paths in the `watched` folders are logged.

    `copy` is where the command sees the source.
    """
    folder = Path(tempfile.mkdtemp(dir=workspace.folder))  # A container sees this one too.
    shutil.copytree(_TRACER, folder / _TRACER.name, ignore=shutil.ignore_patterns("__pycache__"))
    workspace.trace.touch()
    settings = {
        "path": str(workspace.trace),
        "pinned": _spellings([*toolchain.folders, venv]),
        "scratch": _spellings([workspace.run, plain_root(), *shared_folders(workspace.jobs)]),
        "watched": list(map(str, watched)),
        "copy": str(copy),
        "project": str(copy / workspace.source.prefix),
    }
    start = f"import sys; sys.path.append({str(folder)!a}); import tracer.__main__"
    return [str(toolchain.tools / "bin" / "python"), "-ISBc", start, json.dumps(settings)]


def read_trace(log: Path) -> Trace:
    """Parse the tracer's log."""
    trace = Trace()
    for line in log.read_text("ascii").splitlines():
        kind, subject, *before = json.loads(line)
        if kind == "unknown":
            trace.gaps.append(subject)
        elif kind == "missing":
            trace.missing.append(subject)
        elif not (kind == "socket" and subject.startswith(_USER_DATABASES)):
            trace.accesses.append(Access(kind, subject, before[0] if before else None))
    return trace


def _spellings(folders: Sequence[Path]) -> list[str]:
    """List each folder both as it is given and with its links resolved."""
    return sorted({str(path) for folder in folders for path in (folder, folder.resolve())})
