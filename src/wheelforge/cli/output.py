"""Printing results and notes, and telling GitHub Actions of them."""

import io
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wheelforge.report import github, markdown, terminal
from wheelforge.report.document import Document, Level, envelope
from wheelforge.support.errors import WheelforgeError
from wheelforge.support.text import printable

# GitHub drops a step's whole summary once it passes 1 MiB.
_SUMMARY_BYTES = 1_000_000
_CUT = b"\n\nThe summary is cut short here; the step's log has the rest.\n"


def print_json(fields: Mapping[str, Any], *, indent: int | None = 2) -> None:
    """Print a view's fields in the envelope of all JSON results."""
    print(json.dumps(envelope(fields), indent=indent))


def print_document(document: Document) -> None:
    """Print a document as terminal text, in colour if the terminal takes it."""
    color = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if text := terminal.render(document, color=color):
        print_utf8(text)


def print_utf8(text: str) -> None:
    """Print as UTF-8 whatever the locale, which on Windows would refuse some of a report's characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    print(text)


def note(text: str) -> None:
    """Print a message on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def in_actions() -> bool:
    """Whether this is a step of GitHub Actions. If not, the functions below do nothing."""
    return os.environ.get("GITHUB_ACTIONS") == "true"


def write_summary(document: Document) -> None:
    """Append a document to the step's summary, as far as there is room."""
    if (path := _runner_file("GITHUB_STEP_SUMMARY")) is None:
        return
    data = (markdown.render(document) + "\n\n").encode(errors="replace")
    with path.open("ab") as file:
        room = _SUMMARY_BYTES - file.tell()
        if len(data) <= room:
            file.write(data)
        elif room > 0:
            whole_lines = data[:room].rpartition(b"\n")[0]
            file.write(whole_lines + _CUT)


def write_outputs(mapping: Mapping[str, str]) -> None:
    """Set the step's outputs."""
    if (path := _runner_file("GITHUB_OUTPUT")) is not None:
        with path.open("a", encoding="utf-8", errors="replace") as file:
            print(github.outputs(mapping), file=file)


def annotate(level: Level, message: str) -> None:
    """Put a message on the run's page."""
    if in_actions():
        # The runner reads commands from both streams, and standard output must stay data.
        print(github.annotation(level, message), file=sys.stderr)


def annotate_notices(document: Document) -> None:
    """Annotate a document's errors and warnings."""
    if in_actions():
        for annotation in github.render(document):
            print(annotation, file=sys.stderr)


def annotate_error(error: WheelforgeError) -> None:
    """Annotate an error. That of a matrix gets an annotation for each problem, on its line."""
    if not in_actions():
        return
    from wheelforge.matrix.problems import MatrixError  # `check` starts faster without it.

    if isinstance(error, MatrixError) and error.problems:
        for problem in error.problems:
            message = f"{problem.message}\n{problem.hint}".strip()
            path = os.path.relpath(problem.path, os.environ.get("GITHUB_WORKSPACE", "."))
            print(github.annotation("error", message, path, problem.line, problem.column), file=sys.stderr)
    else:
        annotate("error", str(error))


def _runner_file(variable: str) -> Path | None:
    name = os.environ.get(variable)
    return Path(name) if name and in_actions() else None
