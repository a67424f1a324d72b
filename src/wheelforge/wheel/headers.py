"""METADATA and WHEEL, held so that an edit changes its own lines and no other byte."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

# A line that starts with a space or a tab continues the field before it.
_FIELD_BOUNDARY = re.compile(r"(?<=\n)(?![ \t])")


@dataclass(frozen=True)
class Headers:
    """A file of email-style fields. The email package could read it, but re-folds what it writes."""

    fields: tuple[str, ...]
    """The fields, each with its continuation lines and its line ending."""
    body: str
    """The text from the first empty line on."""

    @classmethod
    def parse(cls, data: bytes) -> "Headers":
        text = data.decode("utf-8", "surrogateescape")
        empty_line = re.search(r"^\r?\n", text, re.MULTILINE)
        end = empty_line.start() if empty_line else len(text)
        fields = _FIELD_BOUNDARY.split(text[:end])
        return cls(fields=tuple(filter(None, fields)), body=text[end:])

    def all(self, key: str) -> tuple[str, ...]:
        """Return the key's values, each unfolded to one line."""
        values = []
        for field in self.fields:
            if _has_key(field, key):
                value = field.partition(":")[2]
                values.append(" ".join(value.split()))
        return tuple(values)

    def get(self, key: str) -> str:
        """Return the key's first value, or an empty string if there is none."""
        values = self.all(key)
        return values[0] if values else ""

    def with_values(self, key: str, values: Iterable[str]) -> "Headers":
        """Replace the key's fields. The new ones go where its first was, or else last."""
        newline = "\r\n" if self.fields and self.fields[0].endswith("\r\n") else "\n"
        unwritten = [f"{key}: {value}{newline}" for value in values]
        fields = []
        for field in self.fields:
            if _has_key(field, key):
                fields += unwritten
                unwritten = []
            elif field.endswith("\n"):
                fields.append(field)
            else:
                fields.append(field + newline)
        return replace(self, fields=(*fields, *unwritten))

    def __bytes__(self) -> bytes:
        return ("".join(self.fields) + self.body).encode("utf-8", "surrogateescape")


def _has_key(field: str, key: str) -> bool:
    return field[: len(key) + 1].lower() == key.lower() + ":"
