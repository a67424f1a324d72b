"""What one target's code has lost against another's, judged from the PTX of both."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from .ptx_code import Instruction, Line, Program

# What outlasts a kernel: a store, unless to the thread's or the block's own memory.
_WRITES = re.compile(
    r"(st|atom|red|wmma\.store)\b(?!.*\.(param|local|shared))"
    r"|(sust|sured|multimem|tensormap)\b|cp\.(reduce\.)?async\.bulk(\.tensor\.\dd)?\.global"
)
_STOPS = {"trap", "brkpt", "__assertfail"}
_PRINTS = "vprintf"
_DOES_NOTHING, _ONLY_PRINTS, _WORKS = range(3)


class Branch(NamedTuple):
    function: str
    line: Line
    """Its first."""
    has_fallback: bool


def emptied_kernels(own: Program, forced: Program, is_toolkit: Callable[[str], bool]) -> list[str]:
    """Name the kernels that have an effect in `own` and none in `forced`. Both must be optimised."""
    emptied = []
    for name, function in own.functions.items():
        if not function.is_kernel:
            continue
        if name in forced.functions:
            # The toolkit's kernels count where they run other code, as Thrust's do with a functor.
            files = {each.line[0] for each in own.live_in(own.reachable([name]))}
        else:
            files = {each.line[0] for each in function.instructions[:1]}
        if not all(map(is_toolkit, files - {""})) and _effect(forced, name) < _effect(own, name):
            emptied.append(name)
    return emptied


def _effect(program: Program, kernel: str) -> int:
    words = set()
    for each in program.live_in(program.reachable([kernel])):
        if _WRITES.match(each.operation):
            return _WORKS
        if each.operation.startswith("call"):
            called = next(name for name in each.names if not name.startswith("retval"))
            # What a function of another file does is not known.
            if called not in program.functions and called not in (*_STOPS, _PRINTS):
                return _WORKS
            words.add(called)
        words.add(each.operation)
    return _ONLY_PRINTS if _PRINTS in words and _STOPS.isdisjoint(words) else _DOES_NOTHING


def lost_branches(own: Program, forced: Program, emptied: Collection[str]) -> Iterator[Branch]:
    """Find the runs of source lines that have code in `own` and none in `forced`. Both must be debug builds.

    Only functions that can run on both are compared, so a helper or overload for one target is no loss.
    """
    called = own.named_in(each for function in own.functions.values() for each in function.instructions)
    roots = [name for name, function in own.functions.items() if function.is_kernel or name not in called]
    roots = [name for name in roots if name not in emptied]
    for name in sorted(own.reachable(roots) & forced.reachable(roots)):
        own_work, own_complaints = _lines(own, name)
        forced_work, forced_complaints = _lines(forced, name)
        # A branch and its fallback lie between the same two lines that are alike for both targets.
        shared = sorted(line for line, operations in own_work.items() if forced_work.get(line) == operations)
        replaced = {bisect(shared, line) for line in forced_work.keys() - own_work.keys()}
        replaced -= {bisect(shared, line) for line in forced_complaints - own_complaints}
        first_lines: dict[int, Line] = {}
        for line in sorted(own_work.keys() - forced_work.keys()):
            first_lines.setdefault(bisect(shared, line), line)
        for gap, line in first_lines.items():
            yield Branch(name, line, has_fallback=gap in replaced)


def _lines(program: Program, name: str) -> tuple[dict[Line, set[str]], set[Line]]:
    """Divide a function's lines into those that work, with their operations, and those that only complain."""
    by_line = defaultdict(list)
    for each in program.functions[name].live:
        is_plumbing = (each.only_jumps and not each.guard) or each.operation.endswith(".pred")
        if each.line[1] and not is_plumbing:
            by_line[each.line].append(each)
    complaints = {line for line, code in by_line.items() if _always_complains(program, code, {name})}
    work = {}
    for line in by_line.keys() - complaints:
        # Moves come and go with the branches nearby.
        work[line] = {each.operation for each in by_line[line] if not each.operation.startswith("mov")}
    return work, complaints


def _always_complains(program: Program, code: Sequence[Instruction], seen: set[str]) -> bool:
    """Whether the code traps, asserts or prints before it has tested anything."""
    code = list(takewhile(lambda each: not each.guard, code))
    if any(word in _STOPS or word == _PRINTS for each in code for word in (each.operation, *each.names)):
        return True
    called = program.named_in(code) - seen
    seen |= called
    return any(_always_complains(program, program.functions[name].live, seen) for name in called)
