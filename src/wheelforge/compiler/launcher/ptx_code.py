"""The functions in PTX from cicc: the instructions that can run, and the source line of each."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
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


class Instruction(NamedTuple):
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
        """Where the function can go on after this instruction."""
        if instruction.operation.startswith("brx"):
            return [index + 1, *self._labels.values()]
        jumps = [self._labels[name] for name in instruction.names if name in self._labels]
        is_local_jump = instruction.operation.startswith("bra") and not jumps
        goes_on = instruction.guard or is_local_jump or not instruction.only_jumps
        return [*jumps, index + 1] if goes_on else jumps

    def _constant_predicates(self) -> dict[str, bool]:
        """The value of each guard, such as `%p1` and `!%p1`, whose predicate is set once, to a constant."""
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
    def __init__(self, ptx: str, stable_path: Callable[[str], str]) -> None:
        files = {number: stable_path(path) for number, path in _FILE.findall(ptx)}
        self.functions: dict[str, Function] = {}
        """Those with a body, by mangled name."""
        parts = _HEADER.split(ptx.partition("\n\t.section")[0])
        for kind, name, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            if body := text.partition("\n{")[2]:
                self.functions[name] = Function(kind == "entry", body, files)

    def named_in(self, instructions: Iterable[Instruction]) -> set[str]:
        """The functions that these instructions call, or take the address of."""
        return {name for each in instructions for name in each.names if name in self.functions}

    def reachable(self, roots: Iterable[str]) -> set[str]:
        """These functions, as far as they exist, and all that they can call."""
        found: set[str] = set()
        pending = self.functions.keys() & set(roots)
        while pending:
            found |= pending
            pending = self.named_in(self.live_in(pending)) - found
        return found

    def live_in(self, names: Iterable[str]) -> Iterator[Instruction]:
        for name in names:
            yield from self.functions[name].live
