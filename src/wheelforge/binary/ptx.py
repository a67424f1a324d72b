"""PTX text: its target, its kernels, and which of them do nothing."""

import re
import sys
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Literal

from wheelforge.binary.inventory import Image
from wheelforge.binary.source import DamageError
from wheelforge.cuda import Target, Toolkit

_GAP = rb"(?:\s++|//[^\n]*+|/\*.*?\*/)*+"
_VERSION = rb"(?:\xef\xbb\xbf)?" + _GAP + rb"\.version\s+(\d{1,3})\.(\d{1,3})"
_START = re.compile(_VERSION, re.DOTALL)
_HEADER = re.compile(
    _VERSION + _GAP + rb"\.target\s+(?:\w+\s*,\s*){0,4}(?:sm|compute)_([2-9]\d|1\d\d)([af]?)\b", re.DOTALL
)
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d\d)\.(\d\d?)\b")
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*+|/\*.*?(?:\*/|\Z)|"[^"\n]*+"?', re.DOTALL)
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
_NOT_CODE = re.compile(rb'//|"')
_BODY_OR_END = re.compile(rb"[{;]")

_MAX_STUB = 8192
# What ends without a semicolon (comments, line numbers, labels, guards), then a brace or a statement.
_STEP = re.compile(rb"(?:\s++|//[^\n]*+|\.loc\s[^\n]*+|[\w$]++:|@!?[\w%$]++)*+(?:([{}])|([\w.][^;]*+);)")
_HARMLESS = re.compile(
    rb"\.|(?:ld|st)\.(?:param|local)\b"
    rb"|(?:ret|exit|trap|brkpt|bra|mov|cvta?|setp|selp|add|sub|mul|mad|and|x?or|not|sh[lr])\b"
)
_REPORT = re.compile(rb"call\b.*?\b(?:vprintf|__assertfail)\b", re.DOTALL)
_CLOCK = re.compile(rb"%clock|%globaltimer")


def is_ptx(head: bytes) -> bool:
    return _START.match(head) is not None


def read(payload: bytes | memoryview) -> Image:
    """Raises DamageError unless every kernel could be listed."""
    data = bytes(payload)
    header = _HEADER.match(data)
    if header is None:
        raise DamageError("the PTX does not start with its version and target")
    release = _RELEASE.search(data, 0, header.end())
    # Only a block comment can hide a kernel from a look at its own line, and most PTX has none.
    text = _COMMENT_OR_STRING.sub(b" ", data) if b"*" in data and b"/*" in data else data
    names, hollow, reporting = [], [], {}
    for name, start, end in _kernels(text):
        names.append(name)
        match _classify(text, start, min(end, start + _MAX_STUB)):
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
    )


def _entries(text: bytes, end: int) -> Iterator[re.Match[bytes]]:
    searched, hidden = 0, False
    for entry in _ENTRY.finditer(text, 0, end):
        line_break = text.rfind(b"\n", searched, entry.start())
        on_its_line = _NOT_CODE.search(text, max(line_break, searched), entry.start()) is not None
        hidden = on_its_line or (hidden and line_break < 0)
        searched = entry.start()
        if not hidden:
            yield entry


def _kernels(text: bytes) -> Iterator[tuple[str, int, int]]:
    """Each kernel's name, the start of its body, and a place beyond its end."""
    stop = text.find(0) if 0 in text else len(text)  # Where the driver stops reading.
    for entry, following in pairwise(chain(_entries(text, stop), [None])):
        assert entry is not None
        end = following.start() if following else stop
        opening = _opening(text, entry.end(), end)
        if opening[0] == b";":
            continue  # Declared here, defined elsewhere.
        if following is None and not _is_closed(text[opening.start() : end]):
            raise DamageError("the PTX is cut short inside a kernel")
        yield sys.intern(entry[1].decode()), opening.end(), end


def _opening(text: bytes, start: int, end: int) -> re.Match[bytes]:
    """The brace that opens a kernel's body, or the semicolon that ends a mere declaration."""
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


def _classify(text: bytes, start: int, limit: int) -> tuple[Literal["hollow", "reporting"], int] | None:
    """The kind of a stub and the length of its body. None at the first statement that does any work."""
    position, depth, reports = start, 1, False
    while step := _STEP.match(text, position, limit):
        position = step.end()
        brace, statement = step.groups()
        if brace:
            depth += 1 if brace == b"{" else -1
            if depth == 0:
                return ("reporting" if reports else "hollow", position - start)
        elif _REPORT.match(statement):
            reports = True
        elif not _HARMLESS.match(statement) or _CLOCK.search(statement):  # To wait is work too.
            break
    return None
