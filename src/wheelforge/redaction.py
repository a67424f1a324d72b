"""Keeping secrets out of logs and messages."""

import re
from collections.abc import Iterable

# The user and password of an address, and the token in a conda channel's path.
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=/t/)[\w-]{8,}(?=/)")
_SHORTEST = 4  # Hiding a value such as "1" would make a log unreadable.


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    lines = {line for secret in secrets for line in secret.splitlines() if len(line) >= _SHORTEST}
    for line in sorted(lines, key=len, reverse=True):
        text = text.replace(line, "***")
    return _CREDENTIALS.sub("***", text)
