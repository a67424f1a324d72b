"""METADATA and WHEEL, held so that an edit changes its own lines and no other byte."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Headers:
    # The email package would do for reading, but it folds and re-encodes what it writes.
    fields: tuple[str, ...]
    """Each with its continuation lines and its line ending."""
    body: str
    """From the first empty line on."""

    @classmethod
    def parse(cls, data: bytes) -> "Headers":
        text = data.decode("utf-8", "surrogateescape")
        gap = re.search(r"^\r?\n", text, re.MULTILINE)
        end = gap.start() if gap else len(text)
        return cls(tuple(filter(None, re.split(r"(?<=\n)(?![ \t])", text[:end]))), text[end:])

    def all(self, key: str) -> tuple[str, ...]:
        return tuple(" ".join(field.partition(":")[2].split()) for field in self.fields if _is(field, key))

    def get(self, key: str) -> str:
        """The first value; empty if there is none."""
        return next(iter(self.all(key)), "")

    def with_values(self, key: str, values: Iterable[str]) -> "Headers":
        """Put these where the key's first field was, or last."""
        newline = "\r\n" if self.fields and self.fields[0].endswith("\r\n") else "\n"
        fields = [field if field.endswith("\n") else field + newline for field in self.fields]
        place = next((index for index, field in enumerate(fields) if _is(field, key)), len(fields))
        written = (f"{key}: {value}{newline}" for value in values)
        rest = (field for field in fields[place:] if not _is(field, key))
        return replace(self, fields=(*fields[:place], *written, *rest))

    def __bytes__(self) -> bytes:
        return ("".join(self.fields) + self.body).encode("utf-8", "surrogateescape")


def _is(field: str, key: str) -> bool:
    return field[: len(key) + 1].lower() == key.lower() + ":"
