"""Reading PTX text: its target, its kernels, and which of them do nothing."""

import re
import sys
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal

from wheelforge.binary import search
from wheelforge.binary.byte_range import DamageError
from wheelforge.binary.formats import shared_memory
from wheelforge.binary.inventory import Image
from wheelforge.binary.limits import STEP_COST, Budget
from wheelforge.cuda import Target, Toolkit

_GAP = rb"(?:\s++|//[^\n]*+|/\*.*?\*/)*+"
_VERSION = rb"(?:\xef\xbb\xbf)?" + _GAP + rb"\.version\s+(\d{1,3})\.(\d{1,3})"
_START = re.compile(_VERSION, re.DOTALL)
_HEADER = re.compile(
    _VERSION + _GAP + rb"\.target\s+(?:\w+\s*,\s*){0,4}(?:sm|compute)_([2-9]\d|1\d\d)([af]?)\b", re.DOTALL
)
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d\d)\.(\d\d?)\b")
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*+|/\*.*?(?:\*/|\Z)|"[^"\n]*+"?', re.DOTALL)
_LINE_COMMENT = re.compile(rb"//[^\n]*")
_ENTRY = re.compile(rb"\.entry\b\s*([\w$%]*)")
_NOT_CODE = re.compile(rb'//|"')
_BODY_OR_END = re.compile(rb"[{;]")

_MAX_STUB = 8192
# What ends without a semicolon: comments, line numbers, labels and guards.
_LEAD = rb"(?:\s++|//[^\n]*+|\.loc\s[^\n]*+|[\w$]++:|@!?[\w%$]++)*+"
_HARMLESS_OPERATION = (
    rb"(?:\.|(?:ld|st)\.(?:param|local)\b"
    rb"|(?:ret|exit|trap|brkpt|bra|mov|cvta?|setp|selp|add|sub|mul|mad|and|x?or|not|sh[lr])\b)"
)
_WITHOUT_CLOCK = rb"(?:[^;%]++|%(?!clock|globaltimer))*+"  # To wait is work too.
_HARMLESS = _LEAD + _HARMLESS_OPERATION + _WITHOUT_CLOCK + rb";"
# Any number of harmless statements, then a brace or another statement.
_STEP = re.compile(rb"(?:%b)*+%b(?:([{}])|([\w.][^;]*+);)" % (_HARMLESS, _LEAD))
_REPORT = re.compile(rb"call\b.*?\b(?:vprintf|__assertfail)\b", re.DOTALL)


def is_ptx(head: bytes) -> bool:
    return _START.match(head) is not None


def read(payload: bytes | memoryview, budget: Budget) -> Image:
    """Parse PTX. Raises DamageError unless every kernel could be listed."""
    data = bytes(payload)
    header = _HEADER.match(data)
    if header is None:
        raise DamageError("the PTX does not start with its version and target")
    release = _RELEASE.search(data, 0, header.end())
    text, entries = _text_and_entries(data, budget)
    names = []
    starts = []
    hollow = []
    reporting = {}
    for name, start, end in _kernels(text, entries):
        names.append(name)
        starts.append(start)
        match _classify(text, start, min(end, start + _MAX_STUB), budget):
            case "hollow", _:
                hollow.append(name)
            case "reporting", size:
                reporting[name] = size
    return Image(
        "ptx",
        Target(int(header[3]), header[4].decode(), ptx=True),
        len(data),
        frozenset(names),
        frozenset(hollow),
        reporting,
        ptx_isa=(int(header[1]), int(header[2])),
        toolkit=Toolkit(int(release[1]), int(release[2])) if release else None,
        shared_memory=_large_shared_memory(text, starts, budget),
    )


def code_sizes(payload: bytes | memoryview, budget: Budget) -> dict[str, int]:
    """Measure the bytes from each kernel's body to the next kernel, in PTX that `read` has accepted."""
    text, entries = _text_and_entries(bytes(payload), budget)
    return {name: max(end - start, 1) for name, start, end in _kernels(text, entries)}


def _text_and_entries(text: bytes, budget: Budget) -> tuple[bytes, list[re.Match[bytes]]]:
    """Find each `.entry`. Returns the text too, without comments if those could mislead."""
    entries = _entries(text, budget)
    if _may_be_commented_out(text, entries):  # Seldom so, and removing comments is slow.
        text = _COMMENT_OR_STRING.sub(b" ", text)
        entries = _entries(text, budget)
    return text, entries


def _large_shared_memory(text: bytes, starts: list[int], budget: Budget) -> dict[str, int]:
    if not shared_memory.may_be_large(text, starts, budget):
        return {}
    # `read` has removed all comments from a text that has block comments.
    return shared_memory.large_kernels(_LINE_COMMENT.sub(b"", text[: _end(text)]), budget)


def _end(text: bytes) -> int:
    """Return the position at which the driver stops reading."""
    nul = text.find(0)
    return nul if nul >= 0 else len(text)


def _entries(text: bytes, budget: Budget) -> list[re.Match[bytes]]:
    entries = []
    end = _end(text)
    for start in search.find_all(text, b".entry", end):  # Faster than searching with the pattern.
        budget.spend(STEP_COST)
        if entry := _ENTRY.match(text, start, end):
            entries.append(entry)
    return entries


def _may_be_commented_out(text: bytes, entries: list[re.Match[bytes]]) -> bool:
    """Whether one of the entries might stand in a comment or a string, or have one before its name."""
    searched = 0
    for entry in entries:
        line = max(text.rfind(b"\n", searched, entry.start()), searched)
        if not entry[1] or _NOT_CODE.search(text, line, entry.start()):
            return True
        searched = entry.end()
    return b"*" in text and b"/*" in text  # One byte is found much faster than two.


def _kernels(text: bytes, entries: list[re.Match[bytes]]) -> Iterator[tuple[str, int, int]]:
    """Yield each kernel's name, the start of its body, and a position beyond its end."""
    for entry, following in zip_longest(entries, entries[1:]):
        if not entry[1]:
            raise DamageError("the PTX has a kernel without a name")
        end = following.start() if following else _end(text)
        opening = _opening(text, entry.end(), end)
        if opening[0] == b";":
            continue  # Declared here, defined elsewhere.
        if following is None and not _is_closed(text[opening.start() : end]):
            raise DamageError("the PTX is cut short inside a kernel")
        yield sys.intern(entry[1].decode()), opening.end(), end


def _opening(text: bytes, start: int, end: int) -> re.Match[bytes]:
    """Find the brace that opens a kernel's body, or the semicolon that ends a mere declaration."""
    while found := _BODY_OR_END.search(text, start, end):
        line = text[max(text.rfind(b"\n", start, found.start()), start) : found.start()]
        if b"//" in line:
            start = text.find(b"\n", found.end(), end) + 1 or end
        elif found[0] == b";" and b".pragma" in line:
            start = found.end()
        else:
            return found
    raise DamageError("the PTX is cut short inside a kernel")


def _is_closed(code: bytes) -> bool:
    def balanced(code: bytes) -> bool:
        return code.count(b"{") == code.count(b"}")

    return balanced(code) or balanced(_COMMENT_OR_STRING.sub(b" ", code))


def _classify(
    text: bytes, start: int, limit: int, budget: Budget
) -> tuple[Literal["hollow", "reporting"], int] | None:
    """Return the kind of a stub and the length of its body. None if any statement does work."""
    if text.find(b"}", start, limit) < 0:  # Too long for a stub, as most are.
        return None
    position = start
    depth = 1
    reports = False
    while step := _STEP.match(text, position, limit):
        budget.spend(max(1, step[0].count(b";")) * STEP_COST)
        position = step.end()
        brace, statement = step.groups()
        if brace:
            depth += 1 if brace == b"{" else -1
            if depth == 0:
                return ("reporting" if reports else "hollow", position - start)
        elif _REPORT.match(statement):
            reports = True
        else:
            break
    return None
