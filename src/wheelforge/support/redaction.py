"""Keeping secrets out of logs, messages and the lock."""

import functools
import json
import re
from collections.abc import Iterable
from urllib.parse import quote

MASK = "***"

# The user and password of a URL, and the token in a conda channel's path.
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=/t/)[\w-]{8,}(?=/)")
_QUERY = re.compile(r"""(://[^\s?#]*\?)([^\s#"'`<>)]+)""")
# Services name their tokens as they like, so a parameter is a secret unless it is known to choose a file.
_PUBLIC_PARAMETERS = {
    "branch",
    "download",
    "file",
    "format",
    "job",
    "path",
    "raw",
    "ref",
    "rev",
    "tag",
    "version",
}
_MIN_SECRET_LENGTH = 4  # Hiding a value such as "1" would make a log unreadable.


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask each line of the given secrets, however it is escaped, and the credentials in any URL."""
    lines = set()
    for secret in secrets:
        lines.update(secret.splitlines())
    # Longest first, since one secret may contain another.
    for line in sorted(lines, key=len, reverse=True):
        if len(line) >= _MIN_SECRET_LENGTH:
            text = _spellings(line).sub(MASK, text)
    text = _QUERY.sub(_redact_query, text)
    return _CREDENTIALS.sub(MASK, text)


@functools.cache
def _spellings(secret: str) -> re.Pattern[str]:
    """Make a pattern for the secret as shells, C, Python, JSON and URLs write it, also one inside another.

    Each of them adds backslashes or takes them away, so those count in any number.
    """
    characters = secret.replace("\\", "")
    if len(characters) < _MIN_SECRET_LENGTH:
        return re.compile(re.escape(secret))
    pattern = ""
    for backslashes, character in re.findall(r"(\\*)(.?)", secret):
        own = _escapes(character)
        # After a backslash, a letter may have been read as a control character.
        pattern += rf"(?:(?:\\|%5C)*+{own}|[\x00-\x1f])" if backslashes else own
    return re.compile(pattern)


def _escapes(character: str) -> str:
    """Make a pattern for one character, plain or escaped."""
    if not character or (character.isascii() and character.isalnum()):
        return character
    data = character.encode(errors="surrogateescape")
    spellings = {
        character,
        quote(data, safe=""),
        ascii(character)[1:-1],
        json.dumps(character)[1:-1],
        repr(data)[2:-1],
        "".join(f"\\{byte:03o}" for byte in data),
    }
    if character == "'":
        spellings |= {"'\"'\"'", "'" * 3}  # The shell's ways to put one between two others.
    patterns = []
    for spelling in sorted(spellings, key=len, reverse=True):
        patterns.append("".join(rf"\\*+{re.escape(each)}" for each in spelling.replace("\\", "")))
    return f"(?:{'|'.join(patterns)})"


def _redact_query(found: re.Match[str]) -> str:
    url, query = found.groups()
    # These end the sentence or the requirement, and not the URL.
    bare = query.rstrip(",;:")
    parameters = []
    for parameter in bare.split("&"):
        name, equals, value = parameter.partition("=")
        if name in _PUBLIC_PARAMETERS or not parameter:
            parameters.append(parameter)
        elif value.strip("="):
            parameters.append(f"{name}{equals}{MASK}")
        else:
            parameters.append(MASK)
    return url + "&".join(parameters) + query.removeprefix(bare)
