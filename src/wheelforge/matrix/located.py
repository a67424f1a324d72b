"""YAML nodes and parsed values that remember their place in the file, so that a message can point there."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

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
    return [value for item in items for value in item.value]


def span_of(value: object, items: Iterable[Located[object]]) -> Span:
    """Find where a list first gives this value, or else the start of the file."""
    for item in items:
        if item.value == value:
            return item.span
    return Span()


KeyPath: TypeAlias = tuple[str | int, ...]
"""The keys and list indices that lead from the root to a node."""


class BaseNode:
    span = Span()
    key_span: Span | None = None
    """Where its key is, if it is a value of a mapping."""
    key_path: KeyPath = ()
    sibling_keys: Callable[[], list[str]] = list
    """The keys that its mapping may have, once the model has seen it."""


class TextNode(BaseNode, str):
    """Every scalar is kept as text, so `3.10` stays `3.10`."""

    is_null = False
    """Whether YAML would call it null."""

    def span_of_slice(self, start: int, end: int) -> Span:
        """Locate a slice in the file. Where the text is not there letter for letter, give the whole span."""
        quotes = self.span.length - len(self)
        if quotes not in (0, 2):
            return self.span
        return self.span._replace(column=self.span.column + quotes // 2 + start, length=end - start)


class ListNode(BaseNode, list["Node"]):
    pass


class MappingNode(BaseNode, dict[str, "Node"]):
    pass


Node: TypeAlias = TextNode | ListNode | MappingNode
N = TypeVar("N", bound=BaseNode)


def with_position_of(new: N, old: BaseNode) -> N:
    """Give a new node the attributes of the one that it replaces."""
    vars(new).update(vars(old))
    return new


def is_null(node: object) -> bool:
    return isinstance(node, TextNode) and node.is_null


def walk(node: Node) -> Iterator[Node]:
    """Yield the node, and all nodes below it."""
    yield node
    if isinstance(node, TextNode):
        return
    children = node.values() if isinstance(node, MappingNode) else node
    for child in children:
        yield from walk(child)
