"""Hashing what the project's host functions do, from gcc's unoptimised assembly.

A function's hash covers all that it reaches in the file: inline functions, template instances and constants.
So another overload, specialisation or type caster changes it, and a header's unused code does not.
"""

import re
from collections.abc import Callable, Iterator

from .cache import make_key

ASSEMBLY_FLAGS = ("-S", "-O0", "-g1", "-w", "-fno-lto", "-fnon-call-exceptions", "-fno-section-anchors")
"""Without `-fnon-call-exceptions`, a function's clean-up code depends on what gcc has compiled before it."""

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|(?<![\w%@.])[A-Za-z_.][\w.$]*')
_NUMBER = re.compile(r"[$#]-?\d+")
# Counters and lengths in a mangled name. The value of a template's argument follows `L` and its type.
_INCIDENTAL_NUMBER = re.compile(r"(?<!L[a-z])(?<!\d)\d+")
_LAYOUT = (".section", ".text", ".data", ".bss", ".align", ".p2align", ".size", ".type", ".file", ".ident")
_LINKAGE = (".weak", ".hidden", ".protected", ".internal", ".local")
_INITIALISERS = ("__static_initialization_and_destruction", "_GLOBAL__sub_I_", "__tls_init")


def function_digests(assembly: str, is_own: Callable[[str], bool]) -> list[tuple[str, str]]:
    """Return the name and hash of each function in the project's files, and of each public variable.

    What two of them reach counts for the first alone. So only the first difference of two lists is telling.
    """
    code = _Assembly(assembly.partition("\t.section\t.debug_info")[0], is_own)
    numbers: dict[str, int] = {}
    digests = []
    for root in sorted(filter(code.bodies.__contains__, code.roots), key=_lasting_name):
        digests.append((root, make_key(code.reached_from(root, numbers))[:16]))
    return digests


def _lasting_name(symbol: str) -> str:
    return _INCIDENTAL_NUMBER.sub("", symbol)


class _Assembly:
    """The functions and data of one assembly file."""

    def __init__(self, text: str, is_own: Callable[[str], bool]) -> None:
        self.bodies: dict[str, list[str]] = {}
        self.roots: dict[str, None] = {}
        functions = set(re.findall(r"^\t\.type\t(\S+), [@%]function", text, re.MULTILINE))
        files = re.findall(r'^\t\.file (\d+) .*"(.*)"$', text, re.MULTILINE)
        self._own_files = {number for number, name in files if is_own(name)}
        initialiser: list[str] = []
        data: list[str] = []
        lines = iter(text.split("\n"))
        for line in lines:
            word, _, operands = line.strip().replace("\t", " ").partition(" ")
            label = word.removesuffix(":")
            if label in functions and any(name in label for name in _INITIALISERS):
                initialiser += self._own_operands(_until_end(label, lines))
            elif label in functions:
                self._add_function(label, _until_end(label, lines))
            elif word.endswith(":"):
                data = self.bodies[label] = []
            elif word in (".set", ".weakref", ".comm"):
                name, _, value = operands.partition(",")
                self.bodies[name] = [value]
            elif word in (".globl", ".global"):
                self.roots[operands] = None
            elif word in (*_LAYOUT, *_LINKAGE):
                data = []
            elif word:
                data.append(line)
        self.bodies["a static initialiser"] = initialiser
        self.roots["a static initialiser"] = None

    def _add_function(self, name: str, lines: list[str]) -> None:
        places = (line.split()[1] for line in lines if line.startswith("\t.loc "))
        if next(places, None) in self._own_files:
            self.roots[name] = None
        skipped = ("\t.loc ", "\t.file ", "\t.section", "\t.text", "#", "//", ".LBB", ".LBE")
        self.bodies[name] = [line for line in lines if not line.startswith(skipped)]

    def _own_operands(self, lines: list[str]) -> Iterator[str]:
        """Yield the symbols and numbers that initialise the project's variables, and not the headers'."""
        first_place = None
        is_own = False
        for line in lines:
            if line.startswith("\t.loc "):
                place = line.split()[1:4]
                first_place = first_place or place  # That of the function's own entry and exit.
                is_own = place[0] in self._own_files and place != first_place
            elif is_own and line.startswith("\t") and not line.startswith("\t."):
                operands = "".join(line.split(None, 1)[1:])
                yield from _NUMBER.findall(operands)
                yield from (name for name in _TOKEN.findall(operands) if not re.match(r"\.L\d", name))

    def reached_from(self, root: str, numbers: dict[str, int]) -> Iterator[str]:
        """Yield the text of the root and of all that it reaches, with a number in the place of each name."""
        waiting = [] if root in numbers else [root]
        yield str(numbers.setdefault(root, len(numbers)))

        def number(token: re.Match[str]) -> str:
            name = token[0]
            if name not in self.bodies and not name.startswith(".L"):
                return name
            if name not in numbers:
                numbers[name] = len(numbers)
                waiting.append(name)
            return str(numbers[name])

        while waiting:
            name = waiting.pop()
            if name in self.bodies:
                yield _lasting_name(name)
                yield _TOKEN.sub(number, "\n".join(self.bodies[name]))


def _until_end(function: str, lines: Iterator[str]) -> list[str]:
    """Take the lines of the function that has just begun."""
    body = []
    for line in lines:
        if line.startswith(f"\t.size\t{function},"):
            break
        body.append(line)
    return body
