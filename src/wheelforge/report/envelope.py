"""The envelope of every JSON result."""

from collections.abc import Mapping
from typing import Any

SCHEMA = 1
"""The version of all JSON output. It rises when a field is removed or changes its meaning."""


def envelope(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"schema": SCHEMA, **fields}
