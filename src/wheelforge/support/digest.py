"""Hashes that name things in the cache and in manifests."""

import hashlib
import json
from pathlib import Path


def digest(*values: object) -> str:
    """Return the SHA-256 of the values as JSON. Manifests store it, so the encoding must not change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Return the SHA-256 of the file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
