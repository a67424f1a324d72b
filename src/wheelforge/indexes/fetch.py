"""Resolving command-line arguments (files, folders and requirements) to files."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from wheelforge.binary.readers.walk import is_binary
from wheelforge.indexes.wanted import THIS_MACHINE, WantedWheels
from wheelforge.support.errors import InputError
from wheelforge.support.redaction import redact

# The version is what tells a requirement from a mistyped file name, which must never reach an index.
_REQUIREMENT = re.compile(r"[A-Za-z0-9][\w.-]*\s*(\[[\w.,\s-]*\])?\s*(===?|[~!]=|[<>]=?)[^/\\]*")


def resolve_inputs(arguments: Sequence[str], wanted: WantedWheels = THIS_MACHINE) -> list[Path]:
    """Return the files that the arguments mean.

    A folder means the wheels and binaries below it, and a requirement its wheel, which is downloaded.
    """
    for argument in arguments:
        if not (_exists(argument) or _REQUIREMENT.fullmatch(argument)):
            raise InputError(_missing_message(argument))
    paths = []
    for argument in arguments:
        paths += _resolve(argument, wanted)
    return list(dict.fromkeys(paths))


def _exists(argument: str) -> bool:
    return os.path.lexists(argument)  # Unlike pathlib, false for "" and for a name that is too long.


def _missing_message(argument: str) -> str:
    message = f"{argument}: no such file or folder"
    if re.fullmatch(r"[\w-]+", argument):
        message += f". To fetch a package, give a version: {argument}==1.0"
    return redact(message)


def _resolve(argument: str, wanted: WantedWheels) -> list[Path]:
    if not _exists(argument):
        from wheelforge.indexes.download import download_wheel  # It imports the network libraries.

        return [download_wheel(argument, wanted)]
    path = Path(argument)
    if not path.is_dir():
        return [path]
    # A library often has three names, of which two are symlinks. Keep one, and prefer the real file.
    symlinks_first = sorted(_wheels_and_binaries(path), key=lambda file: not file.is_symlink())
    found = {file.resolve(): file for file in symlinks_first}
    if not found:
        raise InputError(f"{path}: the folder holds no wheel or binary")
    return sorted(found.values())


def _wheels_and_binaries(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder, onerror=_raise_input_error):
        for name in names:
            path = Path(parent, name)
            # By its name, so that a wheel too damaged to be known by its content is not skipped.
            if path.suffix == ".whl" or (path.is_file() and is_binary(path)):
                yield path


def _raise_input_error(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename}: {error.strerror}")
