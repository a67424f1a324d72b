"""The compiler cache: for each key, a zip file of what one compiler step wrote and printed."""

import contextlib
import os
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from .journal import note
from .masking import Masks, UnknownValueError
from .settings import Settings

_PRINTED = "printed"


def entry_path(store: Path, key: str) -> Path:
    return store / key[:2] / key


def fetch(settings: Settings, key: str, outputs: Mapping[str, Path]) -> bytes | None:
    """Write the step's files and return what it printed, or None if the cache lacks them."""
    if settings.store is None:
        return None
    entry = entry_path(Path(settings.store), key)
    masks = Masks(settings, key)
    try:
        with zipfile.ZipFile(entry) as archive:
            # The comment ties an entry to its key, wherever it has been copied from.
            if archive.comment != key.encode():
                raise zipfile.BadZipFile
            contents = {name: masks.reveal(archive.read(name)) for name in (_PRINTED, *outputs)}
        os.utime(entry)
    except (FileNotFoundError, UnknownValueError):
        return None
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, OSError, NotImplementedError):
        note(settings, "damaged", key)
        return None
    for name, path in outputs.items():
        path.write_bytes(contents[name])
    return contents[_PRINTED]


def keep(settings: Settings, key: str, outputs: Mapping[str, Path], printed: bytes) -> None:
    if settings.store is None:
        return
    store = Path(settings.store)
    entry = entry_path(store, key)
    masks = Masks(settings, key)
    descriptor, draft = tempfile.mkstemp(dir=entry.parent, suffix=".part")
    try:
        # A container's root writes here for an ordinary user.
        if os.geteuid() == 0:
            os.fchown(descriptor, store.stat().st_uid, store.stat().st_gid)
        with (
            os.fdopen(descriptor, "wb") as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            archive.comment = key.encode()
            archive.writestr(_PRINTED, masks.hide(printed))
            for name, path in outputs.items():
                archive.writestr(name, masks.hide(path.read_bytes()))
        Path(draft).replace(entry)
    finally:
        with contextlib.suppress(FileNotFoundError):
            Path(draft).unlink()
