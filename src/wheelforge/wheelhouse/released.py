"""Released wheels, which a site serves from the output folder itself. A build leaves them as they are."""

import functools
import os
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import pydantic

from wheelforge.support import versioned

STATE_FILE = "wheelforge-index.json"


class _Listing(pydantic.BaseModel):
    """The fields of a site's listing that a build needs."""

    file: str
    url: str
    sha256: str


class _State(pydantic.BaseModel):
    version: Literal[1] = 1
    wheels: list[_Listing]


def is_url(text: str) -> bool:
    """Whether a listing's address is an HTTP URL, and not a path within the site."""
    return text.startswith(("https://", "http://"))


def retired_manifest_path(wheel: Path) -> Path:
    """Return where an earlier release's manifest goes, so that its wheel is not taken for a current one."""
    return wheel.with_name(wheel.name + ".released")


class Releases:
    """The wheels that sites list. Each list is read once, however many wheels are looked up."""

    def __init__(self) -> None:
        self._listings_of = functools.cache(_listings_by_file)

    def listed_hash(self, wheel: Path) -> str | None:
        """Return the SHA-256 under which a site in the wheel's folder, or above it, lists this file."""
        location = wheel.parent.resolve() / wheel.name
        for site in location.parents:
            for listing in self._listings_of(site).get(wheel.name, ()):
                # A wheel that is listed by URL is uploaded from here.
                if is_url(listing.url) or site / unquote(listing.url) == location:
                    return listing.sha256
        return None


def _listings_by_file(site: Path) -> dict[str, list[_Listing]]:
    file = site / STATE_FILE
    if not os.access(file, os.F_OK):
        return {}
    advice = "So it is unknown which wheels are released: restore it, or name another folder with -o"
    state = versioned.parse(_State, file.read_bytes(), str(file), "an index's list of wheels", advice=advice)
    by_file: dict[str, list[_Listing]] = {}
    for listing in state.wheels:
        by_file.setdefault(listing.file, []).append(listing)
    return by_file
