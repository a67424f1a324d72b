"""Finding the first error in a failed build's log and, where it is a known one, its cause."""

import re
import signal
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wheelforge.build.known_failures import (
    ALLOCATION_REFUSED,
    CAUSES,
    DISK_FULL,
    NATIVE,
    OUT_OF_MEMORY,
    KnownCause,
)
from wheelforge.support.resources import memory_is_overcommitted

# Lines of the log to show: around an error, and at its end if there is none.
_BEFORE = 2
_AFTER = 6
_TAIL = 20
_WIDTH = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_QUOTED_SOURCE = re.compile(r"\s*[0-9]+ \| ")
_NVCC_DIAGNOSTIC = re.compile(r"\([0-9]+\): (?:warning|error|remark)\b")
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL, 128 + signal.SIGTERM)

# Each tool repeats that the one below it failed, so the innermost tool's error is the one to show.
_ERRORS = (
    re.compile(
        r"[0-9]\)?: (?:fatal |catastrophic )?error\b"  # gcc, and nvcc's front end
        r"|\b(?:nvcc|ptxas|nvlink|fatbinary)(?: .*;)? (?:fatal|error) *:"
        r"|(?:gcc|[gc]\+\+|cc|cc1\w*): (?:fatal )?error:"
        r"|Command-line error|Catastrophic error"
        r"|undefined reference to|multiple definition of|relocation truncated|\bld: cannot find"
    ),
    re.compile(
        r"^FAILED: |CMake Error|meson\.build:.* ERROR|ninja: error|\bmake(?:\[[0-9]+\])?: \*\*\* No rule"
    ),
    re.compile(r"^\s*[\w.]*(?:Error|Exception): "),
)
_COMPILER = 0


@dataclass(frozen=True)
class Explanation:
    """What to tell the user about a failed command."""

    excerpt: tuple[str, ...]
    """The first error with the lines around it; else the log's tail."""
    cause: str | None = None
    """The known cause, with its fix."""
    out_of_memory: bool = False
    disk_full: bool = False

    def __str__(self) -> str:
        lines = [f"  {line}" for line in self.excerpt]
        if self.cause:
            lines.append(self.cause)
        return "\n".join(lines)


def explain(log_lines: Iterable[str], returncode: int, causes: Sequence[KnownCause] = CAUSES) -> Explanation:
    """Find the first error in a command's log, and the first of `causes` that is to blame.

    The log is read once, and little of it is kept. With a `returncode` of 0, the only cause that is looked
    for is why a build may have missed its targets.
    """
    scan = _LogScan(causes if returncode else [NATIVE])
    for line in log_lines:
        scan.read(_cleaned(line))
    known = scan.known
    if returncode in _KILLED:
        known.setdefault(OUT_OF_MEMORY, _Sighting(OUT_OF_MEMORY.advice, list(scan.tail)))
    if ALLOCATION_REFUSED in known and not memory_is_overcommitted():
        known.setdefault(OUT_OF_MEMORY, _Sighting(OUT_OF_MEMORY.advice, known[ALLOCATION_REFUSED].passage))

    compiler_error = scan.errors.get(_COMPILER)
    for cause in causes:
        if cause in known and _is_to_blame(cause, compiler_error):
            excerpt = tuple(compiler_error or known[cause].passage)
            return Explanation(excerpt, known[cause].advice, cause is OUT_OF_MEMORY, cause is DISK_FULL)
    if scan.errors:
        return Explanation(tuple(scan.errors[min(scan.errors)]))
    return Explanation(tuple(scan.tail))


@dataclass(frozen=True)
class _Sighting:
    """A known cause, with the passage of the log that shows it."""

    advice: str
    passage: list[str]


class _LogScan:
    """Keeps the first passage of a log for each kind of error, and for each known cause."""

    def __init__(self, causes: Sequence[KnownCause]) -> None:
        self.tail: deque[str] = deque(maxlen=_TAIL)
        self.errors: dict[int, list[str]] = {}
        """By the position of their pattern in `_ERRORS`."""
        self.known: dict[KnownCause, _Sighting] = {}
        self._causes = causes
        self._passages: list[tuple[list[str], int]] = []
        """Each with the length that it is to reach."""

    def read(self, line: str) -> None:
        if not line:
            return
        self.tail.append(line)
        for passage, length in self._passages:
            if len(passage) < length:
                passage.append(line)
        if _is_quoted_source(self.tail):
            return
        for depth, pattern in enumerate(_ERRORS):
            if depth not in self.errors and pattern.search(line):
                self.errors[depth] = self._start_passage()
        for cause in self._causes:
            if cause not in self.known and (advice := cause.advice_for(line)):
                self.known[cause] = _Sighting(advice, self._start_passage())

    def _start_passage(self) -> list[str]:
        """Return the present line and those before it. The list grows as the following lines are read."""
        passage = list(self.tail)[-_BEFORE - 1 :]
        self._passages.append((passage, len(passage) + _AFTER))
        return passage


def _is_quoted_source(tail: Sequence[str]) -> bool:
    """Whether the last line is source that a compiler quotes. gcc numbers it; nvcc only indents it."""
    follows_nvcc = len(tail) > 1 and _NVCC_DIAGNOSTIC.search(tail[-2])
    return bool(_QUOTED_SOURCE.match(tail[-1]) or (follows_nvcc and tail[-1].startswith(" ")))


def _is_to_blame(cause: KnownCause, compiler_error: list[str] | None) -> bool:
    """Whether a cause explains the failure. A survivable one must be the compiler's error, if any."""
    if not cause.survivable or compiler_error is None:
        return True
    return any(cause.advice_for(line) for line in compiler_error if _ERRORS[_COMPILER].search(line))


def _cleaned(line: str) -> str:
    plain = _COLOUR.sub("", line).rstrip()
    # A command or a mangled name can run to many KB; what matters is at its ends.
    return plain if len(plain) <= _WIDTH else f"{plain[: _WIDTH // 2]} … {plain[-_WIDTH // 2 :]}"
