"""The state of this machine's files that a build used, and whether it has changed since.

| State | Of |
|---|---|
| `file HASH MODE TIME` | A file that was read |
| `status SIZE MODE TIME` | A file that was only looked at |
| `names HASH` | A folder that was listed |
| `link HASH`, `folder`, `device`, `absent`, `unreadable` | Any other path |
"""

import contextlib
import os
import platform
import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from wheelforge.support.digest import digest
from wheelforge.support.file_digests import FileDigests

Use = Literal["look", "read", "list"]

ABSENT = "absent"
UNSETTLED = "changed during the build"
"""Nobody knows which state the build saw, so this matches none."""

_USE_BY_STATE: dict[str, Use] = {"file": "read", "unreadable": "read", "names": "list"}
_VARIABLE = re.compile(r"<\$(\w+)>")
_MIN_SECRET_LENGTH = 4
# Installing any package changes these, and no wheel is the worse for it.
_CONFIGURATION = ("/etc/", "/run/", "/var/cache/", "/var/lib/")
_SYSTEM = (*_CONFIGURATION, "/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/")


def this_machine() -> str:
    """Return a hash that tells this machine from others."""
    machine_id = b""
    with contextlib.suppress(OSError):
        machine_id = Path("/etc/machine-id").read_bytes()
    return digest(platform.node(), machine_id.hex())[:16]


def describe(uses: Mapping[str, Use]) -> dict[str, str]:
    """Return the present state of each path, as far as its use could see it."""
    digests = FileDigests(digest(sorted(path for path, use in uses.items() if use == "read")))
    states = {path: _state(Path(path), use, digests) for path, use in uses.items()}
    digests.save()
    return states


def masked(path: str, secrets: Mapping[str, str]) -> str:
    """Return the path with `<$NAME>` in place of the value of each secret variable."""
    names = {os.path.normpath(value): name for name, value in secrets.items()}
    values = sorted((value for value in names if len(value) >= _MIN_SECRET_LENGTH), key=len, reverse=True)
    if not values:
        return path
    return re.sub("|".join(map(re.escape, values)), lambda found: f"<${names[found[0]]}>", path)


def changed(recorded: Mapping[str, str]) -> list[str]:
    """Return the paths that are no longer as recorded. Those whose content was read come first."""
    present = _present_states(recorded)
    paths = [path for path, state in recorded.items() if present[path] != state]
    return sorted(paths, key=lambda path: not recorded[path].startswith("file "))


def edited(recorded: Mapping[str, str], machine: str) -> list[str]:
    """Return the paths that exist here with other content than `machine` built from. Times do not count.

    Another machine has its own system and its own further files, so there only read files count.
    """
    is_same_machine = machine == this_machine()
    compared = {}
    for path, state in recorded.items():
        real = _unmasked(path)
        if real.startswith(_CONFIGURATION if is_same_machine else _SYSTEM) or not os.access(real, os.R_OK):
            continue
        if state == UNSETTLED and not Path(real).is_file():
            continue
        if is_same_machine or state.startswith(("file ", UNSETTLED)):
            compared[path] = state
    present = _present_states(compared)
    return [path for path, state in compared.items() if present[path].split()[:2] != state.split()[:2]]


def _present_states(recorded: Mapping[str, str]) -> dict[str, str]:
    if not recorded:
        return {}
    uses: dict[str, Use] = {}
    for path, state in recorded.items():
        uses[_unmasked(path)] = _USE_BY_STATE.get(state.partition(" ")[0], "look")
    states = describe(uses)
    return {path: states[_unmasked(path)] for path in recorded}


def _unmasked(path: str) -> str:
    return _VARIABLE.sub(lambda found: os.path.normpath(os.environ.get(found[1], found[0])), path)


def _state(path: Path, use: Use, digests: FileDigests) -> str:
    try:
        status = path.lstat()
    except OSError:
        return ABSENT
    try:
        if stat.S_ISLNK(status.st_mode):
            return f"link {digest(str(path.readlink()), os.path.realpath(path))}"
        if stat.S_ISDIR(status.st_mode):
            return f"names {digest(_listing(path))}" if use == "list" else "folder"
        if not stat.S_ISREG(status.st_mode):
            return "device"
        content = f"file {digests.of(str(path), status)}" if use == "read" else f"status {status.st_size}"
    except OSError:
        return "unreadable"
    return f"{content} {stat.S_IMODE(status.st_mode):o} {status.st_mtime_ns}"


def _listing(folder: Path) -> list[tuple[str, bool, bool]]:
    """Return what the kernel tells of a folder's entries: their names and kinds."""
    with os.scandir(folder) as entries:
        return sorted((each.name, each.is_dir(follow_symlinks=False), each.is_symlink()) for each in entries)
