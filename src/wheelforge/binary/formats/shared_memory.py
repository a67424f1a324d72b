"""Measuring the static shared memory of kernels in PTX. With too much, the driver cannot compile them."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from wheelforge.binary import search
from wheelforge.binary.limits import STEP_COST, Budget
from wheelforge.cuda.shared_memory import PORTABLE_LIMIT

# An array without a length is dynamic shared memory, and does not match.
_DECLARATION = re.compile(
    rb"\.shared\s+(?:\.align\s+\d+\s+)?(?:\.v(?P<lanes>[248])\s+)?\.[a-z](?P<bits>\d{1,3})\s+"
    rb"(?P<name>[\w$%]+)\s*(?P<lengths>(?:\[\d{1,12}\]\s*){0,8});"
)
_FUNCTION = re.compile(rb"\.(entry|func)\b\s*(?:\([^()]*\)\s*)?([\w$%]+)[^{;]*+\{")


class _Function(NamedTuple):
    is_kernel: bool
    variables: dict[bytes, int]
    """The variables declared in its body, with their sizes."""
    words: frozenset[bytes]
    """The variables and functions that its statements name."""


def may_be_large(text: bytes, kernel_starts: Sequence[int], budget: Budget) -> bool:
    """Whether any kernel could exceed the portable limit, given where each one's body starts.

    This is a quick upper bound, which spares nearly all PTX the exact count.
    """
    own, others = _declared(text, kernel_starts, budget)
    if not kernel_starts or max(own.values(), default=0) + others.total() <= PORTABLE_LIMIT:
        return False
    if search.find(text, b".func", kernel_starts[0], len(text)) >= 0:
        return True
    # All functions come before the kernels. Any kernel may call them, and otherwise uses only what it names.
    name_starts = {name[:2] for name in others}
    functions = _DECLARATION.sub(b"", text[: kernel_starts[0]])
    in_functions = _words(functions, name_starts, budget) & others.keys()
    for kernel, (start, end) in enumerate(pairwise([*kernel_starts, len(text)])):
        named = in_functions | (_words(text[start:end], name_starts, budget) & others.keys())
        budget.spend(len(named) * STEP_COST)
        if own[kernel] + sum(others[name] for name in named) > PORTABLE_LIMIT:
            return True
    return False


def _declared(
    text: bytes, kernel_starts: Sequence[int], budget: Budget
) -> tuple[Counter[int], Counter[bytes]]:
    """Count the bytes that each kernel surely has to itself, by its number, and all others, by name."""
    own: Counter[int] = Counter()
    others: Counter[bytes] = Counter()
    kernel = -1
    position = 0
    is_inside = False
    for found in _declarations(text):
        budget.spend(STEP_COST)
        latest = bisect_right(kernel_starts, found.start()) - 1
        if latest != kernel:
            kernel = latest
            position = kernel_starts[latest]
            is_inside = True
        # Compilers declare a kernel's variables first. One after any closing brace may be another's.
        if is_inside and text.find(b"}", position, found.start()) >= 0:
            is_inside = False
        position = found.end()
        if is_inside:
            own[kernel] += _size(found)
        else:
            others[found["name"]] += _size(found)
    return own, others


def large_kernels(text: bytes, budget: Budget) -> dict[str, int]:
    """Return the bytes of each kernel that exceeds the portable limit. The text must have no comments."""
    bodies = []
    outside = []
    position = 0
    while header := _FUNCTION.search(text, position):
        budget.spend(STEP_COST)
        outside.append(text[position : header.start()])
        position = _end_of_body(text, header.end())
        bodies.append((header, text[header.end() : position]))
    shared_by_all = _variables(b"".join(outside))

    callable_names = {header[2] for header, _ in bodies if header[1] == b"func"}
    common_names = frozenset(callable_names | shared_by_all.keys())
    common_starts = {name[:2] for name in common_names}
    functions = {}
    for header, body in bodies:
        variables = _variables(body)
        statements = _DECLARATION.sub(b"", body) if variables else body
        words = _words(statements, common_starts | {name[:2] for name in variables}, budget)
        known = (words & common_names) | (words & variables.keys())
        functions[header[2]] = _Function(header[1] == b"entry", variables, frozenset(known))

    large = {}
    for name, function in functions.items():
        size = _used_by(name, functions, shared_by_all, budget) if function.is_kernel else 0
        if size > PORTABLE_LIMIT:
            large[name.decode()] = size
    return large


def _declarations(text: bytes) -> list[re.Match[bytes]]:
    found = []
    for word in (b".shared ", b".shared\t"):  # Several times faster than searching with the pattern.
        for position in search.find_all(text, word, len(text)):
            if declaration := _DECLARATION.match(text, position):
                found.append(declaration)
    return sorted(found, key=lambda declaration: declaration.start())


def _size(declaration: re.Match[bytes]) -> int:
    elements = math.prod(map(int, re.findall(rb"\d+", declaration["lengths"])))
    return elements * int(declaration["lanes"] or 1) * int(declaration["bits"]) // 8


def _variables(text: bytes) -> dict[bytes, int]:
    return {declaration["name"]: _size(declaration) for declaration in _declarations(text)}


def _words(text: bytes, starts: set[bytes], budget: Budget) -> set[bytes]:
    """Find the words that start in one of these ways. Splitting the whole text takes far longer."""
    words = set()
    for start in map(re.escape, starts):
        budget.spend(len(text) // 16)
        words.update(re.findall(rb"%b(?<![\w$%%.]%b)[\w$%%]*" % (start, start), text))
    return words


def _end_of_body(text: bytes, position: int) -> int:
    depth = 1
    while depth:
        closing = text.find(b"}", position)
        if closing < 0:
            return len(text)
        depth += text.count(b"{", position, closing) - 1
        position = closing + 1
    return position


def _used_by(
    kernel: bytes, functions: dict[bytes, _Function], shared_by_all: dict[bytes, int], budget: Budget
) -> int:
    """Add up the variables that a kernel names and those of the functions that it calls, as ptxas does."""
    size = 0
    seen = {kernel}
    waiting = [functions[kernel]]
    while waiting:
        function = waiting.pop()
        for word in function.words:
            budget.spend(STEP_COST)
            if word in function.variables:
                size += function.variables[word]
            elif word not in seen:
                seen.add(word)
                size += shared_by_all.get(word, 0)
                if word in functions:
                    waiting.append(functions[word])
    return size
