"""Reading JSON documents that carry a format version: locks, manifests, test records and the site's state."""

import json
from pathlib import Path
from typing import TypeVar

import pydantic

from wheelforge.support.errors import InputError

_Model = TypeVar("_Model", bound=pydantic.BaseModel)


class NewerFormatError(InputError):
    """A later wheelforge wrote the file, so it is not damaged and must not be replaced."""

    def __init__(self, place: str | Path, version: object) -> None:
        super().__init__(
            f"{place} has format version {version}: it needs a newer wheelforge. Upgrade wheelforge"
        )


def refuse_newer(data: bytes, place: str | Path, key: str = "version") -> None:
    """Raise if `data` is JSON whose `key` names a format after the first. Damage is left to the reader."""
    try:
        version = json.loads(data)[key]
        is_newer = float(version) > 1
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return
    if is_newer:
        raise NewerFormatError(place, version)


def refuse_to_replace_newer(path: Path) -> None:
    """Raise if the file has a newer format. Call this before writing a file anew without reading it."""
    if path.is_file():
        refuse_newer(path.read_bytes(), path)


def parse(model: type[_Model], data: bytes, place: str, kind: str, *, advice: str = "") -> _Model:
    """Validate `data`. A model states the formats that it reads as `version: Literal[1]`.

    In messages, `place` is the path or URL, `kind` is such as "a manifest", and `advice` is the sentence that
    says what to do about a damaged file.
    """
    try:
        # pydantic refuses the surrogates that stand for bytes which are not UTF-8.
        return model.model_validate_json(data.decode("utf-8-sig", "surrogateescape"))
    except pydantic.ValidationError as error:
        first = error.errors()[0]

    refuse_newer(data, place)
    field = ".".join(map(str, first["loc"])) or "file"
    message = f"{place}: not {kind} ({field}: {first['msg']})"
    raise InputError(f"{message}. {advice}" if advice else message)
