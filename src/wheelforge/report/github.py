"""GitHub Actions' annotations, log groups and output files, as text with no final newline."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from wheelforge.report.document import Document, Level, Notice
from wheelforge.support.text import printable

_MOST_OF_ONE_CODE = 8
_DATA_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = {**_DATA_ESCAPES, **str.maketrans({":": "%3A", ",": "%2C"})}


def render(document: Document) -> Iterator[str]:
    """Make an annotation of each notice. Of many with one code, only a document's first few get one."""
    for each in document.walk():
        seen: Counter[str] = Counter()
        for notice in each.blocks:
            if not isinstance(notice, Notice):
                continue
            seen[notice.label] += 1
            if seen[notice.label] <= _MOST_OF_ONE_CODE:
                message = "\n".join([notice.headline, *notice.details]).strip("\n")
                text = ": ".join(filter(None, (each.title, notice.place, message)))
                yield annotation(notice.level, f"[{notice.code}] {text}")


def group(title: str, lines: Iterable[str]) -> str:
    """Fold lines of the log under a title. No line inside can give the runner a command."""
    return "\n".join([f"::group::{_escape_data(title)}", *map(printable, lines), "::endgroup::"])


def annotation(
    level: Level,
    message: str,
    path: str | Path | None = None,
    line: int | None = None,
    column: int | None = None,
) -> str:
    """Make a message for the run's page. `path` is relative to the repository; lines count from 1."""
    properties = []
    for name, value in (("file", path), ("line", line), ("col", column)):
        if value:
            escaped = printable(str(value)).translate(_PROPERTY_ESCAPES)
            properties.append(f"{name}={escaped}")
    command = f"{level} {','.join(properties)}".rstrip()
    return f"::{command}::{_escape_data(message)}"


def outputs(mapping: Mapping[str, str]) -> str:
    """Format a step's outputs for the file that GITHUB_OUTPUT names."""
    return "\n".join(_output(name, value) for name, value in mapping.items())


def _output(name: str, value: str) -> str:
    if "\n" not in value and "\r" not in value:
        return f"{name}={value}"
    # No value holds its own hash, so none can end the block early and set another output.
    delimiter = hashlib.sha256(value.encode(errors="replace")).hexdigest()
    return f"{name}<<{delimiter}\n{value}\n{delimiter}"


def _escape_data(text: str) -> str:
    return printable(text).translate(_DATA_ESCAPES)
