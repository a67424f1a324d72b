"""Keeping the values of `pass-env` out of the compiler cache, whose entries go to other machines.

A value can be in a message, a line marker or a string. An entry holds a hash in its place, so a build that
has the same value gets the same bytes back, and any other build compiles the step itself.
"""

import hashlib
import os
import re

from .settings import Settings, environment_with

_MARK = b"\0wheelforge-masked:"
_MIN_LENGTH = 4
# Quoting changes all but letters and digits, and a backslash may take the next character with it.
_BETWEEN_WORDS = re.compile(rb"\\.?|[^A-Za-z0-9]")


class Masks:
    """The masks of one entry. They depend on its key, so that no two entries show the same value alike."""

    def __init__(self, settings: Settings, key: str) -> None:
        texts: set[bytes] = set()
        for name in settings.passed:
            value = os.fsencode(environment_with(name).get(name, ""))
            texts.update(value.splitlines(), _BETWEEN_WORDS.split(value))
        self._masks = {}
        for text in sorted(texts, key=len, reverse=True):
            if len(text) >= _MIN_LENGTH:
                self._masks[text] = _MARK + hashlib.sha256(key.encode() + text).hexdigest()[:32].encode()

    def hide(self, data: bytes) -> bytes:
        present = [text for text in self._masks if text in data]
        if not present:
            return data
        return re.sub(b"|".join(map(re.escape, present)), lambda found: self._masks[found[0]], data)

    def reveal(self, data: bytes) -> bytes:
        """Raises UnknownValueError if the data hides a value that this build was not given."""
        if _MARK not in data:
            return data
        for text, mask in self._masks.items():
            data = data.replace(mask, text)
        if _MARK in data:
            raise UnknownValueError
        return data


class UnknownValueError(Exception):
    """The entry was made by a build with other values in `pass-env`."""
