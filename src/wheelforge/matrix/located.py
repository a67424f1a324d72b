"""Values that remember where the matrix file gives them, so that a message can point there."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Span(NamedTuple):
    """A range of characters in one line. Lines and columns count from 1."""

    line: int = 1
    column: int = 1
    length: int = 1
    file: int = 0
    """0 for the matrix itself, 1 for the file that it extends, and so on."""


@dataclass(frozen=True)
class Located(Generic[T_co]):
    value: T_co
    span: Span


def value_of(setting: Located[T] | None) -> T | None:
    return setting.value if setting else None


def distinct(items: Iterable[Located[T]]) -> tuple[T, ...]:
    """Return the values in their order, each once."""
    return tuple(dict.fromkeys(item.value for item in items))


def flatten(items: Iterable[Located[tuple[T, ...]]]) -> list[T]:
    """Join the values of a list in which one item, such as `"80;86"`, may give several."""
    values: list[T] = []
    for item in items:
        values += item.value
    return values


def span_of(value: object, items: Iterable[Located[object]]) -> Span:
    """Find where a list first gives this value, or else the start of the file."""
    for item in items:
        if item.value == value:
            return item.span
    return Span()
