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
_BRACE = re.compile(rb"[{}]")

_MAX_STUB = 8192
# These take no semicolon, and so would run into the next statement.
_LINE_DIRECTIVE = re.compile(rb"\.loc\s[^\n]*")
_OPERATION = re.compile(rb"(?:[\s{}]++|[\w$]++:|@!?[\w%$]++)*+([\w.:]*)")
_HARMLESS = re.compile(
    rb"\.|$|(?:ld|st)\.(?:param|local)\b"
    rb"|(?:ret|exit|trap|brkpt|bra|mov|cvta?|setp|selp|add|sub|mul|mad|and|x?or|not|sh[lr])\b"
)
_REPORT = re.compile(rb"\b(?:vprintf|__assertfail)\b")
_CLOCK = re.compile(rb"%clock|%globaltimer")


def is_ptx(head: bytes) -> bool:
    return _START.match(head) is not None


def read(data: bytes) -> Image:
    """Raises DamageError unless every kernel could be listed."""
    header = _HEADER.match(data)
    if header is None:
        raise DamageError("the PTX does not start with its version and target")
    release = _RELEASE.search(data, 0, header.end())
    text = data.partition(b"\0")[0]  # Where the driver stops reading.
    if b"*" in text:
        # Only a block comment can hide a kernel from a look at its own line, and most PTX has none.
        text = _COMMENT_OR_STRING.sub(b" ", text)
    names, hollow, reporting = [], [], {}
    for name, body in _kernels(text):
        names.append(name)
        kind = None if body is None else _classify(body)
        if kind == "hollow":
            hollow.append(name)
        elif kind == "reporting" and body:
            reporting[name] = len(body)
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


def _entries(text: bytes) -> Iterator[re.Match[bytes]]:
    searched, hidden = 0, False
    for entry in _ENTRY.finditer(text):
        line_break = text.rfind(b"\n", searched, entry.start())
        on_its_line = _NOT_CODE.search(text, max(line_break, searched), entry.start()) is not None
        hidden = on_its_line or (hidden and line_break < 0)
        searched = entry.start()
        if not hidden:
            yield entry


def _kernels(text: bytes) -> Iterator[tuple[str, bytes | None]]:
    """Each kernel's name, and its body if that is short enough to be a stub."""
    for entry, following in pairwise(chain(_entries(text), [None])):
        assert entry is not None
        end = following.start() if following else len(text)
        opening = _opening(text, entry.end(), end)
        if opening[0] == b";":
            continue  # Declared here, defined elsewhere.
        if following is None and _body(text[opening.end() :]) is None:
            raise DamageError("the PTX is cut short inside a kernel")
        yield sys.intern(entry[1].decode()), _body(text[opening.end() : min(end, opening.end() + _MAX_STUB)])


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


def _body(text: bytes) -> bytes | None:
    """The code up to the brace that closes the block which the text starts in."""
    if b"}" not in text:
        return None
    code, depth = _COMMENT_OR_STRING.sub(b" ", text), 1
    for brace in _BRACE.finditer(code):
        depth += 1 if brace[0] == b"{" else -1
        if depth == 0:
            return code[: brace.start()]
    return None


def _classify(body: bytes) -> Literal["hollow", "reporting"] | None:
    reports = False
    for statement in _LINE_DIRECTIVE.sub(b"", body).split(b";"):
        found = _OPERATION.match(statement)
        assert found is not None
        if found[1].startswith(b"call") and _REPORT.search(statement):
            reports = True
        elif not _HARMLESS.match(found[1]):
            return None
    if reports:
        return "reporting"
    return None if _CLOCK.search(body) else "hollow"  # Waiting on the clock is a kernel's job too.
