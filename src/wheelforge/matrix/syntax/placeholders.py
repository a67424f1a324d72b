"""Placeholders: `{name}` in a value. `${VAR}` and JSON's braces stay, and `{{name}}` gives `{name}`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from wheelforge.cuda import spelling
from wheelforge.cuda.spelling import Tags, Targets
from wheelforge.matrix.syntax.condition import Point
from wheelforge.matrix.syntax.hints import nearest
from wheelforge.support.errors import InputError

_PLACEHOLDER = re.compile(r"\{(?:(?P<escaped>\{[A-Za-z_][\w-]*\})|(?<!\$\{)(?P<name>[A-Za-z_][\w-]*))\}")


@dataclass(frozen=True)
class Scope:
    """What placeholders stand for: a cell, a group of a split wheel, or a module."""

    point: Point
    targets: Targets
    tags: Tags
    torch_list: str
    """The targets as TORCH_CUDA_ARCH_LIST gives them."""

    def fill(self, text: str) -> str:
        return _PLACEHOLDER.sub(self._replace, text)

    def _replace(self, found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"]
        if found["name"] in PLACEHOLDERS:
            return PLACEHOLDERS[found["name"]](self)
        return found[0]


PLACEHOLDERS: dict[str, Callable[[Scope], str]] = {
    "sm": lambda scope: ";".join(spelling.archs(scope.targets, scope.tags)),
    "sm_commas": lambda scope: ",".join(spelling.archs(scope.targets, scope.tags)),
    "sm_spaces": lambda scope: " ".join(spelling.archs(scope.targets, scope.tags)),
    "sm_numbers": lambda scope: ";".join(map(str, spelling.numbers(scope.targets))),
    "sm_json": lambda scope: str(spelling.numbers(scope.targets)),
    "sm_dotted": lambda scope: " ".join(spelling.dotted(scope.targets)),
    "sm_cmake": lambda scope: spelling.cmake(scope.targets),
    "sm_torch": lambda scope: scope.torch_list,
    "gencode": lambda scope: spelling.gencode(scope.targets),
    "targets": lambda scope: spelling.names(scope.targets),
    "sm_set": lambda scope: scope.point.sm,
    "cuda": lambda scope: str(scope.point.cuda),
    "cuda_major": lambda scope: str(scope.point.cuda.major),
    "cuda_minor": lambda scope: str(scope.point.cuda.minor),
    "cuda_tag": lambda scope: scope.point.cuda.tag,
    "python": lambda scope: scope.point.python,
    "torch": lambda scope: scope.point.torch or "",
    "platform": lambda scope: scope.point.platform,
}


def template(text: str) -> str:
    """Return the text, or raise InputError if it has an unknown placeholder."""
    for found in _PLACEHOLDER.finditer(text):
        name = found["name"]
        if name and name not in PLACEHOLDERS:
            guess = nearest(name, PLACEHOLDERS)
            hint = f"did you mean {{{guess}}}?" if guess else f"choose from {', '.join(PLACEHOLDERS)}."
            raise InputError(
                f"unknown placeholder {found[0]}: {hint} For the text itself, write {{{found[0]}}}"
            )
    return str(text)
