"""Telling a function that is gone from one that is there under libstdc++'s other ABI."""

import re
from collections.abc import Iterable, Sequence

from wheelforge.check.names import demangle

_ABI_MARKS = re.compile(r"__cxx11::|\[abi:cxx11\]| ")
_STRING = "std::basic_string<char,std::char_traits<char>,std::allocator<char>>"
_IDENTIFIER_LENGTH = re.compile(r"[0-9]+")
_START = re.compile(r"_Z[A-Z]*")


def is_cxx11(symbol: str) -> bool:
    """Whether a mangled name uses libstdc++'s C++11 ABI."""
    return "7__cxx11" in symbol or "B5cxx11" in symbol


def twins(missing: Iterable[str], exports: Sequence[frozenset[str]]) -> dict[str, str]:
    """Map each symbol to the export, if any, that differs only in the ABI of its strings and lists."""
    found = {}
    for symbol in missing:
        start = _qualified_name(symbol)
        signature = _without_abi(symbol)
        for names in exports if start else ():
            for name in names:
                is_candidate = name.startswith(start) and is_cxx11(name) != is_cxx11(symbol)
                if is_candidate and _without_abi(name) == signature:
                    found[symbol] = name
    return found


def _without_abi(symbol: str) -> str:
    return _ABI_MARKS.sub("", demangle(symbol)).replace(_STRING, "std::string")


def _qualified_name(symbol: str) -> str:
    """Return the start of a mangled name, up to where an ABI tag or a type could come. Empty for C."""
    start = _START.match(symbol)
    position = start.end() if start else 0
    while start and (length := _IDENTIFIER_LENGTH.match(symbol, position)):
        position = length.end() + int(length[0])
    return symbol[:position]
