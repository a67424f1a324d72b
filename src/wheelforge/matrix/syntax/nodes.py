"""YAML text, lists and mappings that know where they stand in the file."""

from collections.abc import Callable, Iterator
from typing import TypeAlias, TypeVar

from wheelforge.matrix.located import Span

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
