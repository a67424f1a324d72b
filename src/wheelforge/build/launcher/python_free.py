"""Taking Python out of a preprocessed CUDA file, so that its device code is shared between Pythons.

Python's headers, the binding libraries on top of them and the project's host functions that use them are
removed, and cicc compiles what is left. If device code needed any of it, that compile fails and the caller
compiles the whole text. The host side is always compiled from the whole text.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .preprocessed import MARKER
from .settings import Settings
from .steps import macro_flags
from .store import make_key

_BINDING_FILE = re.compile(rb"^/python/|/(pybind11|nanobind|numpy)/|/torch/python\.h$")
_LIBRARY_FILE = re.compile(rb"/(toolchain|site-packages|usr|opt)\b|<")
# Each Python includes its own choice of C headers, in its own order.
_C_LIBRARY_FILE = re.compile(
    rb"/sysroot/usr/include/|^/usr/include/(?!c\+\+)|/gcc/[^/]+/[\d.]+/include/[^/]+$"
)
_PYTHON_NAME = rb"_?Py[A-Z_]\w*|py(?=\s*::)|pybind11\w*|nanobind"
_DEVICE = re.compile(
    rb"__attribute__\s*\(\(\s*(?:device|global|constant|managed|shared)\s*\)\)|__location__|<<<"
)
_DEVICE_VARIABLE = re.compile(rb"cudaMemcpy(To|From)Symbol|cudaGetSymbol|\(\(managed\)\)")
_TOKEN = re.compile(
    rb"""^\#[^\n\0]*|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\d[\w.']*|\w+|[^\s\0]""",
    re.MULTILINE | re.DOTALL,
)
_MAY_REACH_DEVICE = frozenset(b"template typedef using operator constexpr consteval static_assert".split())


class NeedsPython(Exception):
    """The file's device code cannot be shown to be the same for every Python."""


@dataclass
class _Piece:
    marker: bytes
    file: bytes
    body: bytes
    binding: bool


def context(files: Iterable[str], preprocess: Sequence[str], settings: Settings) -> str:
    """A hash of what decides the C library's text and line numbers, which `strip` leaves out of its key."""
    named = sorted((settings.stable(file), file) for file in files)
    own = [(name, file) for name, file in named if not _LIBRARY_FILE.match(name.encode(errors="replace"))]
    return make_key(
        [
            *map(settings.stable, macro_flags(preprocess)),
            *(
                part
                for name, file in own
                if not _BINDING_FILE.search(name.encode(errors="replace")) and Path(file).is_file()
                for part in (name, Path(file).read_bytes())
            ),
        ]
    )


def strip(text: bytes) -> tuple[bytes, str]:
    """The text without Python, and its key."""
    pieces = list(_pieces(text))
    for piece in pieces:
        if piece.binding:
            if _DEVICE.search(piece.body):
                raise NeedsPython(f"{piece.file.decode(errors='replace')} holds device code")
            piece.body = b""
    own = [piece for piece in pieces if not piece.binding and not _LIBRARY_FILE.match(piece.file)]
    if any(_DEVICE_VARIABLE.search(piece.body) for piece in own):
        raise NeedsPython("its host code names device variables")
    _drop_python_declarations(own)
    keyed = b"".join(piece.body for piece in pieces if not _C_LIBRARY_FILE.search(piece.file))
    key = make_key([b"\n".join(filter(None, map(bytes.strip, keyed.split(b"\n"))))])
    return b"".join(piece.marker + piece.body for piece in pieces)[1:], key


def _pieces(text: bytes) -> Iterator[_Piece]:
    parts = MARKER.split(b"\n" + text)
    # For each open #include, whether torch's Python header led to it.
    under_torch_python = [False]
    for line, file, flags, body in zip(parts[1::4], parts[2::4], parts[3::4], parts[4::4], strict=True):
        if b"1" in flags:
            under_torch_python.append(under_torch_python[-1] or file.endswith(b"/torch/python.h"))
        elif b"2" in flags:
            under_torch_python.pop()
        binding = bool(_BINDING_FILE.search(file)) or (under_torch_python[-1] and b"/torch/csrc/" in file)
        yield _Piece(b'\n# %b "%b"%b' % (line, file, flags), file, body, binding)


def _drop_python_declarations(pieces: list[_Piece]) -> None:
    """Blank each declaration that names something of Python's, or something blanked before."""
    by_file: dict[bytes, list[_Piece]] = {}
    for piece in pieces:
        by_file.setdefault(piece.file, []).append(piece)
    names = [_PYTHON_NAME]
    known = 0
    while known < len(names):
        known = len(names)
        tainted = re.compile(rb"\b(?:%b)\b" % b"|".join(names))
        for group in by_file.values():
            text = b"\0".join(piece.body for piece in group)
            if tainted.search(text):
                blanked = bytearray(text)
                for tokens in _declarations(text):
                    code = b" ".join(token[0] for token in tokens if not token[0].endswith(b'"'))
                    if tainted.search(code):
                        names.append(re.escape(_droppable_name([token[0] for token in tokens], code)))
                        for token in tokens:
                            blanked[token.start() : token.end()] = re.sub(rb"[^\n\0]", b" ", token[0])
                for piece, body in zip(group, bytes(blanked).split(b"\0"), strict=True):
                    piece.body = body


def _declarations(text: bytes) -> Iterator[list[re.Match[bytes]]]:
    """The tokens of each declaration at namespace scope."""
    tokens: list[re.Match[bytes]] = []
    depth = 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word.startswith(b"#") or (depth == 0 and word == b"}"):
            continue
        if depth == 0 and word == b"{" and _opens_scope([t[0] for t in tokens]):
            tokens = []
            continue
        tokens.append(token)
        depth += (word in (b"(", b"[", b"{")) - (word in (b")", b"]", b"}"))
        if depth == 0 and word in (b";", b"}"):
            yield tokens
            tokens = []
    yield tokens


def _opens_scope(words: list[bytes]) -> bool:
    return b"namespace" in words[:2] or (len(words) == 2 and words[0] == b"extern")


def _droppable_name(words: list[bytes], code: bytes) -> bytes:
    """The name that a plain host function, variable or namespace alias declares."""
    if words[:2] == [b"using", b"namespace"]:
        return b"pybind11"
    name = b""
    depth = 0
    for before, word in zip(
        [b"", *words], [] if _DEVICE.search(code.replace(b" ", b"")) else words, strict=False
    ):
        if depth or (word == b"(" and before == b"__attribute__"):
            depth += (word == b"(") - (word == b")")
        elif word in _MAY_REACH_DEVICE or word == b"{":
            break
        elif word in (b"(", b"=", b";") or (word == b"[" and name == before):
            if name:
                return name
        elif re.fullmatch(rb"[A-Za-z_]\w*", word) and word != b"__attribute__":
            name = word
    raise NeedsPython(f"`{b' '.join(words[:8]).decode(errors='replace')} ...` may tie device code to Python")
