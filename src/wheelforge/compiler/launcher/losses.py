"""`force-targets`: finding what one target's code has lost against another's, from the PTX of both."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

Line = tuple[str, int]
"""A source file and a line number."""

_NO_LINE = ("", 0)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)
_HEADER = re.compile(
    r"^(?:\.\w+\s+)*\.(entry|func)\s+(?:\.attribute\S*\s*)?(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE
)
_STATEMENT = re.compile(
    r"//.*"
    r"|\.loc\s+(?P<file>\d+)\s+(?P<line>\d+).*"
    r"|\.[^;\n]*"
    r"|(?P<label>[\w$]+)\s*:(?!:)"
    r"|(?:@(?P<guard>!?[\w%$]+)\s+)?(?P<operation>[a-z][\w.:]*)(?P<operands>[^;]*);"
)
_NAME = re.compile(r"[\w%$]+")
_CONTROL = re.compile(r"(bra|ret|exit)\b")

# What outlasts a kernel: a store, unless to the thread's or the block's own memory.
_WRITES = re.compile(
    r"(st|atom|red|wmma\.store)\b(?!.*\.(param|local|shared))"
    r"|(sust|sured|multimem|tensormap)\b|cp\.(reduce\.)?async\.bulk(\.tensor\.\dd)?\.global"
)
_STOPS = {"trap", "brkpt", "__assertfail"}
_PRINTS = "vprintf"
_DOES_NOTHING, _ONLY_PRINTS, _WORKS = range(3)


class Instruction(NamedTuple):
    """One PTX instruction, with the source line that it comes from."""

    line: Line
    guard: str
    """The predicate that it depends on, such as `!%p1`; or empty."""
    operation: str
    names: list[str]
    """The registers, symbols and numbers among its operands."""

    @property
    def only_jumps(self) -> bool:
        return _CONTROL.match(self.operation) is not None


class Function:
    """The instructions of one kernel or device function."""

    def __init__(self, is_kernel: bool, body: str, files: dict[str, str]) -> None:
        self.is_kernel = is_kernel
        self.instructions: list[Instruction] = []
        self._labels: dict[str, int] = {}
        self._line_starts: list[int] = []
        """For each instruction, the index of the first one since its line was named."""
        line, line_start = _NO_LINE, 0
        for statement in _STATEMENT.finditer(body):
            if statement["file"]:
                line = (files.get(statement["file"], ""), int(statement["line"]))
                line_start = len(self.instructions)
            elif statement["operation"]:
                names = _NAME.findall(statement["operands"])
                self._line_starts.append(line_start)
                self.instructions.append(
                    Instruction(line, statement["guard"] or "", statement["operation"], names)
                )
            elif (statement["label"] or "").startswith("$L__"):  # Those of inline assembly may repeat.
                self._labels[statement["label"]] = len(self.instructions)

    @cached_property
    def live(self) -> list[Instruction]:
        """The instructions that can run. Without optimisation, cicc keeps what is under `if (false)`."""
        known = self._constant_predicates()
        reached: dict[int, Instruction | None] = {}
        pending = [0]
        while pending:
            index = pending.pop()
            if index in reached or index == len(self.instructions):
                continue
            instruction = self.instructions[index]
            if known.get(instruction.guard) is False:
                reached[index] = None
                pending.append(index + 1)
                continue
            if instruction.guard in known:
                instruction = instruction._replace(guard="")
            reached[index] = instruction
            pending += self._following(index, instruction)
        live = []
        for index, found in sorted(reached.items()):
            if found:
                # Code of no statement gets the line before it, even one that cannot run.
                live.append(found if self._line_starts[index] in reached else found._replace(line=_NO_LINE))
        return live

    def _following(self, index: int, instruction: Instruction) -> list[int]:
        """Return the indexes of the instructions that can run next."""
        if instruction.operation.startswith("brx"):
            return [index + 1, *self._labels.values()]
        jumps = [self._labels[name] for name in instruction.names if name in self._labels]
        is_local_jump = instruction.operation.startswith("bra") and not jumps
        goes_on = instruction.guard or is_local_jump or not instruction.only_jumps
        return [*jumps, index + 1] if goes_on else jumps

    def _constant_predicates(self) -> dict[str, bool]:
        """Find the value of each guard, such as `%p1` or `!%p1`, that is set once, to a constant."""
        writes = Counter(each.names[0] for each in self.instructions if each.names)
        known: dict[str, bool] = {}
        for each in self.instructions:
            if each.operation not in ("mov.pred", "not.pred") or each.guard or writes[each.names[0]] > 1:
                continue
            predicate, source = each.names
            value = source != "0" if source.isdecimal() else known.get(source)
            if value is not None:
                known[predicate] = value != (each.operation == "not.pred")
                known[f"!{predicate}"] = not known[predicate]
        return known


class Program:
    """The functions in the PTX that cicc made of one source."""

    def __init__(self, ptx: str, stable_path: Callable[[str], str]) -> None:
        files = {number: stable_path(path) for number, path in _FILE.findall(ptx)}
        self.functions: dict[str, Function] = {}
        """The functions with a body, by mangled name."""
        pieces = _HEADER.split(ptx.partition("\n\t.section")[0])
        for kind, name, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            if body := text.partition("\n{")[2]:
                self.functions[name] = Function(kind == "entry", body, files)

    def named_in(self, instructions: Iterable[Instruction]) -> set[str]:
        """Name the functions that these instructions call, or take the address of."""
        return {name for each in instructions for name in each.names if name in self.functions}

    def reachable(self, roots: Iterable[str]) -> set[str]:
        """Name these functions, as far as they exist, and all that they can call."""
        found: set[str] = set()
        pending = self.functions.keys() & set(roots)
        while pending:
            found |= pending
            pending = self.named_in(self.live_in(pending)) - found
        return found

    def live_in(self, names: Iterable[str]) -> Iterator[Instruction]:
        """Yield the instructions of these functions that can run."""
        for name in names:
            yield from self.functions[name].live


class Branch(NamedTuple):
    """Source lines of a function that have code for one target alone."""

    function: str
    line: Line
    """The branch's first line."""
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
    """Rank what a kernel can do: nothing, only print, or real work."""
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
