"""The compiler cache: for each key, a zip file of what one compiler step wrote and printed.

A key is a hash of the toolchain, the program, its variables and the step's own inputs.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from .journal import note, note_cost
from .settings import KIT, NESTED, LauncherSettings, environment_with
from .steps import last_step

# A step that may be cached is given these variables and no others, so no other can reach its output.
_KEYED_VARIABLE = re.compile(r"LANG|LC_\w+|LD_LIBRARY_PATH|(GCC|NVVM|LIBNVVM|NV_NVVM|CICC|PTXAS|EDG)\w*")
_PLUMBING_VARIABLES = ("PATH", "TMPDIR", NESTED)

_PRINTED = "printed"
"""The member of an entry that holds what the step printed."""
_SECONDS = "seconds"
"""The member that holds its CPU time."""

_MASK_START = b"\0wheelforge-masked:"
_SHORTEST_MASKED = 4
# Quoting changes all but letters and digits, and a backslash may take the next character with it.
_BETWEEN_WORDS = re.compile(rb"\\.?|[^A-Za-z0-9]")


def make_key(pieces: Iterable[str | bytes]) -> str:
    """Hash the pieces, each with its length, so that no other list of pieces gives the same key."""
    key = hashlib.sha256()
    for piece in pieces:
        data = os.fsencode(piece)
        key.update(len(data).to_bytes(8))
        key.update(data)
    return key.hexdigest()


def step_key(program: str, inputs: Iterable[str | bytes], settings: LauncherSettings) -> str:
    """Make a step's key. The inputs must hold each option of the step, and each file that it reads."""
    variables = []
    for name, value in sorted(os.environ.items()):
        if _KEYED_VARIABLE.fullmatch(name):
            variables.append(f"{name}={settings.stable(value)}")
    return make_key([settings.toolchain, _identity(program, settings), make_key(variables), *inputs])


def step_environment(*more_names: str) -> dict[str, str]:
    """Return the variables that a cached step runs with: those of its key, the plumbing, and `more_names`."""
    passed = (*_PLUMBING_VARIABLES, *more_names)
    env = {}
    for name, value in os.environ.items():
        if name in passed or _KEYED_VARIABLE.fullmatch(name):
            env[name] = value
    return env


def _real_program(name: str, settings: LauncherSettings) -> Path:
    """Find the program that a name runs, behind the wrapper script if it is one of ours."""
    path = Path(shutil.which(name) or name)
    if settings.installed_name(str(path.parent)) == f"{KIT}/bin":
        wrapped = path.parents[1] / "wrapped" / path.name
        if wrapped.is_symlink():
            return wrapped.readlink()
    return path


def is_our_compiler(name: str, settings: LauncherSettings) -> bool:
    """Whether the name runs the toolchain's compiler. No key covers another gcc's cc1plus."""
    kit = settings.real_folder(KIT)
    wrapped = [link.readlink() for link in kit.glob("wrapped/*")] if kit else []
    return _real_program(name, settings) in wrapped


@cache
def _identity(name: str, settings: LauncherSettings) -> str:
    """Identify a program for a key: by its name if the lock fixes it, and otherwise by its content."""
    path = _real_program(name, settings)
    if settings.in_toolchain(str(path)):
        return path.name
    return make_key([path.read_bytes()])


def entry_path(store: Path, key: str) -> Path:
    return store / key[:2] / key


def _entry(settings: LauncherSettings, key: str) -> Path:
    assert settings.store is not None  # Without a cache, no key is made.
    return entry_path(Path(settings.store), key)


def fetch(settings: LauncherSettings, key: str, outputs: Mapping[str, Path]) -> bytes | None:
    """Write the step's files and return what it printed, or None if the cache lacks them."""
    try:
        members = read_entry(settings, key, [_PRINTED, *outputs])
    except NoEntryError as error:
        if error.is_damaged:
            note(settings, "damaged", key)
        return None
    for name, path in outputs.items():
        path.write_bytes(members[name])
    note(settings, "reused", key)
    note_cost(settings, float(members.get(_SECONDS, 0)), is_cached=True)
    return members[_PRINTED]


def keep(settings: LauncherSettings, key: str, outputs: Mapping[str, Path], printed: bytes) -> None:
    """Store the step's files and what it printed under the key."""
    members = {_PRINTED: printed, _SECONDS: str(getattr(last_step, "cpu_seconds", 0)).encode()}
    write_entry(settings, key, members | {name: path.read_bytes() for name, path in outputs.items()})
    note(settings, "compiled", key)


class NoEntryError(Exception):
    """The cache has no entry for a key that this build can use."""

    def __init__(self, *, is_damaged: bool = False) -> None:
        self.is_damaged = is_damaged


def read_entry(settings: LauncherSettings, key: str, needed: Iterable[str]) -> dict[str, bytes]:
    """Return the members of an entry, or raise NoEntryError. One that lacks any of `needed` is damaged."""
    import zipfile  # Slow to import, and a link or a placeholder needs none.

    entry = _entry(settings, key)
    try:
        with zipfile.ZipFile(entry) as archive:
            # The comment ties an entry to its key, wherever it has been copied from.
            if archive.comment != key.encode():
                raise zipfile.BadZipFile
            members = {name: archive.read(name) for name in {*needed, *archive.namelist()}}
        os.utime(entry)
    except FileNotFoundError:
        raise NoEntryError from None
    except Exception:  # zipfile and its decompressors have no one error for a damaged file.
        raise NoEntryError(is_damaged=True) from None
    masks = _Masks(settings, key)
    return {name: masks.reveal(data) for name, data in members.items()}


def write_entry(settings: LauncherSettings, key: str, members: Mapping[str, bytes]) -> None:
    """Store the members under the key. Readers see the whole entry or none."""
    import zipfile

    entry = _entry(settings, key)
    masks = _Masks(settings, key)
    descriptor, draft = tempfile.mkstemp(dir=entry.parent, suffix=".part")
    try:
        # A container's root writes here for an ordinary user.
        if os.geteuid() == 0:
            owner = entry.parents[1].stat()
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
        with (
            os.fdopen(descriptor, "wb") as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            archive.comment = key.encode()
            for name, data in members.items():
                archive.writestr(name, masks.hide(data))
        Path(draft).replace(entry)
    finally:
        Path(draft).unlink(missing_ok=True)


class _Masks:
    """Keeps the values of `pass-env` out of one entry, since entries go to other machines.

    A value can be in a message, a line marker or a string. The entry holds a hash in its place, so a build
    that has the same value gets the same bytes back, and any other build compiles the step itself. The hash
    depends on the entry's key, so that no two entries show the same value alike.
    """

    def __init__(self, settings: LauncherSettings, key: str) -> None:
        texts: set[bytes] = set()
        for name in settings.passed:
            value = os.fsencode(environment_with(name).get(name, ""))
            texts.update(value.splitlines(), _BETWEEN_WORDS.split(value))
        self._masks = {}
        for text in sorted(texts, key=len, reverse=True):
            if len(text) >= _SHORTEST_MASKED:
                digest = hashlib.sha256(key.encode() + text).hexdigest()
                self._masks[text] = _MASK_START + digest[:32].encode()

    def hide(self, data: bytes) -> bytes:
        """Replace each value with its mask."""
        present = [text for text in self._masks if text in data]
        if not present:
            return data
        return re.sub(b"|".join(map(re.escape, present)), lambda found: self._masks[found[0]], data)

    def reveal(self, data: bytes) -> bytes:
        """Put the values back. Raises NoEntryError for a mask whose value this build was not given."""
        if _MASK_START not in data:
            return data
        for text, mask in self._masks.items():
            data = data.replace(mask, text)
        if _MASK_START in data:
            raise NoEntryError
        return data
