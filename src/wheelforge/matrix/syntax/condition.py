"""Conditions: which points of the matrix a rule is for."""

from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.specifiers import Specifier, SpecifierSet

from wheelforge.cuda import Toolkit
from wheelforge.matrix.syntax import values
from wheelforge.platform import Platform
from wheelforge.support.errors import InputError


class Point(NamedTuple):
    """One value of each axis, under the names that conditions use."""

    cuda: Toolkit
    sm: str
    python: str
    torch: str | None
    platform: Platform


@dataclass(frozen=True)
class Matcher:
    """One value or one version range that a condition accepts for an axis."""

    text: str
    versions: SpecifierSet | None = None
    _cache: dict[str, bool] = field(default_factory=dict, compare=False)

    def accepts(self, value: str) -> bool:
        if self.versions is None:
            return value == self.text
        # Many cells ask about the same few values.
        if value not in self._cache:
            self._cache[value] = all(_within(clause, value) for clause in self.versions)
        return self._cache[value]


def _within(clause: Specifier, version: str) -> bool:
    """Test a version to as many places as the clause has: 12.6 is `<=12`, and 2.11.1 is `==2.11`."""
    places = clause.version.count(".") + 1
    numbers = version.removesuffix("t").split(".")  # A range also holds free-threaded Pythons.
    return clause.contains(".".join(numbers[:places]))


def _minor_range(text: str) -> Matcher:
    versions = values.specifier(text)
    for clause in versions:
        patch = clause.version.split(".")[2:]
        if patch not in ([], ["0"], ["*"]):
            raise InputError(
                f"{text!r} names a patch release, and a cell has none: write major and minor only"
            )
    return Matcher(text.strip(), versions)


def cuda_matcher(text: str) -> Matcher:
    if values.is_range(text):
        return _minor_range(text)
    major = text.strip().lower().removeprefix("cu").removesuffix(".*").removesuffix(".x")
    if len(major) == 2 and major.isdecimal():
        return Matcher(major, values.specifier(f"=={major}"))
    return Matcher(str(values.cuda(text)))


def python_matcher(text: str) -> Matcher:
    return _minor_range(text) if values.is_range(text) else Matcher(values.python(text))


def torch_matcher(text: str) -> Matcher:
    versions = text if values.is_range(text) else f"=={values.torch(text)}"
    return Matcher(text.strip(), values.specifier(versions))


def platform_matcher(text: str) -> Matcher:
    return Matcher(values.platform(text))


def set_matcher(text: str) -> Matcher:
    return Matcher(str(text))
