"""Fetching package lists and packages from a conda channel. rattler's own client ignores `Retry-After`."""

import functools
import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import requests
import zstandard

from wheelforge.support import http, waiting
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.folders import cache_folder
from wheelforge.support.locks import file_lock

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_CURRENT_SECONDS = 300  # A matrix takes many solves, which need not each ask.
_asked_at: dict[Path, float] = {}


def is_remote(channel: str) -> bool:
    return channel.startswith(("http://", "https://"))


def local_copy(channel: str, subdirs: Sequence[str]) -> str:
    """Bring the cache's copy of a channel's package lists up to date, and return its URL. Raises OSError."""
    copy = cache_folder() / "repodata" / digest(channel)[:16]
    for subdir in subdirs:
        folder = copy / subdir
        folder.mkdir(parents=True, exist_ok=True)
        with file_lock(folder):
            is_current = folder in _asked_at and time.monotonic() - _asked_at[folder] < _CURRENT_SECONDS
            if not (is_current and (folder / "repodata.json").exists()):
                waiting.run_blocking([functools.partial(_update_list, f"{channel}/{subdir}", folder)])
                _asked_at[folder] = time.monotonic()
    return copy.as_uri()


def download(channel: str, pins: Mapping[str, str], folder: Path) -> None:
    """Save each package file below the folder, as it lies below the channel. Raises OSError."""
    calls = []
    for file, sha256 in pins.items():
        (folder / file).parent.mkdir(exist_ok=True)
        calls.append(functools.partial(_download_package, f"{channel}/{file}", sha256, folder / file))
    waiting.run_blocking(calls)


def _update_list(url: str, folder: Path) -> None:
    """Download a subdirectory's repodata.json into the folder, unless the copy there is current."""
    listing = folder / "repodata.json"
    validators = folder / "validators.json"
    known = json.loads(validators.read_bytes()) if listing.exists() and validators.exists() else {}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, "repodata.json")
        packed = Path(scratch, "repodata.json.zst")
        try:
            reply = http.save(f"{url}/repodata.json.zst", packed, known)
        except requests.HTTPError as error:
            # Not every mirror has the packed list, and S3 says 403 for a file that it lacks.
            if error.response.status_code not in (403, 404):
                raise
            reply = http.save(f"{url}/repodata.json", draft, known)
        if reply.status_code == 304:
            return
        if not draft.exists():
            _unpack(packed, draft)
        conditions = {}
        for reply_header, request_header in _VALIDATORS.items():
            if reply_header in reply.headers:
                conditions[request_header] = reply.headers[reply_header]
        new_validators = Path(scratch, "validators.json")
        new_validators.write_text(json.dumps(conditions))
        draft.replace(listing)
        new_validators.replace(validators)


def _unpack(packed: Path, target: Path) -> None:
    with packed.open("rb") as source, target.open("wb") as file:
        try:
            zstandard.ZstdDecompressor().copy_stream(source, file)
        except zstandard.ZstdError as error:
            raise OSError(f"repodata.json.zst is damaged: {error}") from None


def _download_package(url: str, sha256: str, target: Path) -> None:
    http.save(url, target)
    if file_digest(target) != sha256:
        raise OSError(f"{target.name} does not have the SHA-256 hash that is pinned")
