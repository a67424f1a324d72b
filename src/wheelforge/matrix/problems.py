"""The errors and warnings of a matrix, each with its place in the file."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from wheelforge.matrix.limits import MAX_PROBLEMS
from wheelforge.matrix.located import Span
from wheelforge.support.errors import InputError
from wheelforge.support.redaction import redact

LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_EXCERPT_WIDTH = 120
# `redact` knows only well-formed URLs, and a line with an error may hold another kind.
_MALFORMED_LOGIN = re.compile(r"://\S*@|\w:[^\s@]+@\w")

# Characters that web pages and word processors put in place of plain ones, and that look the same.
_INVISIBLE = "\xad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff"
_JOINERS = "\u200c\u200d\ufe00-\ufe0f"
_SPACES = "\xa0\u1680\u2000-\u200a\u202f\u205f\u3000"
_PUNCTUATION = "\xab\xb4\xbb\u02bc\u2010-\u2015\u2018-\u201f\u2024\u2026\u2032\u2033\u2212\u2217\u3001\u3002"
_FULL_WIDTH = "\uff01-\uff5e"
_GREEK_OR_CYRILLIC = "[\u0391-\u03c9\u0400-\u045f]"
# A whole word in another alphabet is intended. One such letter among Latin ones is a typo.
CONFUSABLE = re.compile(
    f"[{_INVISIBLE}{_SPACES}{_PUNCTUATION}{_FULL_WIDTH}]"
    f"|(?<![^ -~])[{_JOINERS}]"  # Emoji and some scripts need these, but ASCII does not.
    f"|(?<=[A-Za-z0-9]){_GREEK_OR_CYRILLIC}|{_GREEK_OR_CYRILLIC}(?=[A-Za-z0-9])"
)
_COMMENT = re.compile(r"(^|[ \t])#")


@dataclass(frozen=True)
class MatrixProblem:
    """One error, as it is shown: its place, message, source line and hint."""

    path: Path
    line: int
    column: int
    message: str
    hint: str = ""
    """How to fix it."""
    length: int = 1
    source: str = ""
    """The line's text, unless it holds a password."""

    def __str__(self) -> str:
        lines = [f"{self.path}:{self.line}:{self.column}: {self.message}", *self._excerpt()]
        for line in self.hint.splitlines():
            lines.append(f"  {line}")
        return "\n".join(lines)

    def _excerpt(self) -> list[str]:
        """Quote the source line, with carets under the problem."""
        if not self.source.strip():
            return []
        start = 0
        if len(self.source) > _EXCERPT_WIDTH:
            start = max(0, self.column - _EXCERPT_WIDTH * 2 // 3)
        shown = self.source[start : start + _EXCERPT_WIDTH].replace("\t", "→").rstrip()
        indent = self.column - 1 - start
        carets = "^" * max(1, min(self.length, len(shown) - indent))
        margin = " " * len(str(self.line))
        return [f"  {self.line} | {shown}", f"  {margin} | {' ' * indent}{carets}"]


class MatrixError(InputError):
    """Every problem of one matrix and its bases, in each file's order."""

    def __init__(self, problems: Iterable[MatrixProblem]) -> None:
        self.problems = tuple(
            sorted(problems, key=lambda problem: (problem.path, problem.line, problem.column))
        )
        paragraphs = [str(problem) for problem in self.problems]
        if len(self.problems) >= MAX_PROBLEMS:
            paragraphs.append(f"Stopped after {MAX_PROBLEMS} problems.")
        super().__init__("\n\n".join(paragraphs))


class Problems:
    """Collects errors and warnings. One that many cells share is reported once."""

    def __init__(self) -> None:
        self.paths: list[Path] = []
        """The matrix file and those that it extends. `Span.file` is an index into them."""
        self.lines: list[list[str]] = []
        """The text of each of those files."""
        self._errors: dict[tuple[Span, str], MatrixProblem] = {}
        self._warnings: set[tuple[Span, str]] = set()
        self.invalid_keys: set[str] = set()
        """Top-level keys of which something could not be read."""

    def add_file(self, path: Path, text: str) -> int:
        """Keep a file's text to quote from, and return its index."""
        self.paths.append(path)
        self.lines.append(LINE_BREAK.split(text))
        return len(self.paths) - 1

    def path_of(self, span: Span) -> Path:
        return self.paths[span.file]

    def error(self, span: Span, message: str, hint: str = "", unless_invalid: Sequence[str] = ()) -> None:
        """Record an error, unless it may just follow from an earlier one under a key of `unless_invalid`."""
        if (span, message) in self._errors or self.invalid_keys.intersection(unless_invalid):
            return
        source = self._line(span)
        if note := self._confusable_note(span):
            hint = f"{hint}\n{note}"
        if redact(source) != source or _MALFORMED_LOGIN.search(source):
            source = ""
        self._errors[span, message] = MatrixProblem(
            self.path_of(span), span.line, span.column, redact(message), hint, span.length, source
        )
        if len(self._errors) >= MAX_PROBLEMS:
            self.raise_if_any()

    def fail(self, span: Span, message: str, hint: str = "") -> NoReturn:
        """Record an error that makes further reading useless, and raise."""
        # YAML often fails some lines after the character that misled it.
        if not self._confusable_note(span):
            for line in reversed(range(1, span.line)):
                if note := self._confusable_note(span._replace(line=line)):
                    hint = f"{hint}\n{note}"
                    break
        self.error(span, message, hint)
        raise MatrixError(self._errors.values())

    def _line(self, span: Span) -> str:
        lines = self.lines[span.file]
        return lines[span.line - 1] if span.line <= len(lines) else ""

    def _confusable_note(self, span: Span) -> str | None:
        # This also cuts at a # inside quotes, which is good enough for a hint.
        before_comment = _COMMENT.split(self._line(span), maxsplit=1)[0]
        found = CONFUSABLE.search(before_comment)
        if found is None:
            return None
        place = f"Line {span.line}, column {found.start() + 1}"
        return f"{place} holds {describe_character(found[0])}, which YAML takes for a letter. Type it again."

    def raise_if_any(self) -> None:
        if self._errors:
            raise MatrixError(self._errors.values())

    def warn(self, span: Span, message: str) -> None:
        self._warnings.add((span, message))

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            f"{self.path_of(at)}:{at.line}:{at.column}: {redact(text)}" for at, text in sorted(self._warnings)
        )


def describe_character(character: str) -> str:
    return f"the character U+{ord(character):04X} ({unicodedata.name(character, 'unnamed').lower()})"
