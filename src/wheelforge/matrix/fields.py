"""The kinds of field that the model is made of. Each tells pydantic how to read it and what its schema is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from wheelforge.matrix.located import (
    ListNode,
    Located,
    MappingNode,
    Node,
    Span,
    TextNode,
    is_null,
    with_position_of,
)
from wheelforge.support.errors import InputError

T = TypeVar("T")


def invalid(message: str, hint: str) -> PydanticCustomError:
    """Make the error for a validator to raise. `read_matrix` reports it at the value's position."""
    return PydanticCustomError("refused", "refused", {"message": message, "hint": hint})


def invalid_from(error: InputError) -> PydanticCustomError:
    """Split a parser's `cause: hint` into a validator's error, at the first colon after the value."""
    text = str(error)
    end_of_value = max(text.rfind("' is "), text.rfind('" is '), 0)
    cause, _, hint = text[end_of_value:].partition(": ")
    hint = hint[:1].upper() + hint[1:]
    if not hint.endswith("?"):
        hint += "."
    return invalid(text[:end_of_value] + cause, hint)


@dataclass(frozen=True)
class Scalar:
    """One value, read from its text and kept with its position."""

    read: Callable[[TextNode], object]
    types: tuple[str, ...] = ("string",)
    """What a YAML reader that guesses types, as editors do, may take it for."""
    examples: tuple[str, ...] = ()
    may_be_empty: bool = False

    def _validate(self, node: Node) -> Located[object]:
        if isinstance(node, ListNode):
            raise invalid(
                "one value is expected here, not a list", "Remove the brackets, or put it in quotes."
            )
        if isinstance(node, MappingNode):
            hint = 'Put it in quotes if it starts with { or holds ": ", as in "{sm}".'
            raise invalid("one value is expected here, not a mapping", hint)
        if not self.may_be_empty and (node.is_null or not node.strip()):
            raise invalid("a value is missing here", "Give one, or remove the key.")
        if "\0" in node:
            raise invalid("a value cannot hold a NUL character", "Remove it.")
        try:
            return Located(self.read(node), node.span)
        except InputError as error:
            raise invalid_from(error) from None

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._validate)

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        result: JsonSchemaValue = {"type": list(self.types) if len(self.types) > 1 else self.types[0]}
        if self.examples:
            result["examples"] = list(self.examples)
        return result


@dataclass(frozen=True)
class _List:
    """A list. One item may stand without brackets, and a list inside it (an alias, say) is spliced in."""

    may_be_empty: bool

    def _normalize(self, node: Node) -> ListNode:
        items = with_position_of(ListNode(), node)
        if not is_null(node):
            items.extend(_flatten(node))
        if not items and not self.may_be_empty:
            raise invalid(f"{_key_of(node)} is empty", "Give at least one value, or remove the key.")
        return items

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._normalize, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        array = handler(schema)
        spliced = {"type": "array", "items": {"anyOf": [array["items"], array]}}
        if self.may_be_empty:
            return {"anyOf": [array["items"], spliced, {"type": "null"}]}
        return {"anyOf": [array["items"], {**spliced, "minItems": 1}]}


@dataclass(frozen=True)
class _Assignments(_List):
    """A list of KEY=VALUE, or a mapping of the same, in which a list of values repeats its key."""

    def _normalize(self, node: Node) -> ListNode:
        if not isinstance(node, MappingNode):
            return super()._normalize(node)
        items = with_position_of(ListNode(), node)
        for key, values in node.items():
            for value in _flatten(values):
                if not isinstance(value, TextNode) or value.is_null:
                    raise invalid(f"{key} needs a value", "Write KEY: VALUE, and join nested keys with dots.")
                items.append(with_position_of(TextNode(f"{key}={value}"), value))
        return items

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        result = super().__get_pydantic_json_schema__(schema, handler)
        result["anyOf"].append({"type": "object"})
        return result


def _flatten(node: Node) -> Iterator[Node]:
    if isinstance(node, ListNode):
        for child in node:
            yield from _flatten(child)
    else:
        yield node


def _key_of(node: Node) -> str:
    for step in reversed(node.key_path):
        if isinstance(step, str):
            return step
    return "this list"


ListOf = Annotated[tuple[T, ...], _List(may_be_empty=True)]
NonEmpty = Annotated[tuple[T, ...], _List(may_be_empty=False)]
Assignments = Annotated[tuple[T, ...], _Assignments(may_be_empty=True)]


@dataclass(frozen=True)
class NamedEntries:
    """A mapping whose keys the user chooses. They become Located too."""

    read: Callable[[str], str]
    default_name: str | None = None
    """With this, a plain list or value may stand for a mapping with this one key."""

    def _normalize(self, node: Node) -> dict[TextNode, Node]:
        if self.default_name and isinstance(node, MappingNode) and "when" in node:
            raise invalid("this reads as SM sets, one of them named when", "Put brackets around the entry.")
        if self.default_name and not (isinstance(node, MappingNode) and node):
            value = node or with_position_of(ListNode(), node)
            node = MappingNode({self.default_name: value})
        if is_null(node):
            return {}
        if not isinstance(node, MappingNode):
            raise invalid(
                f"{_key_of(node)} must be a mapping", "Write NAME: VALUE, with a space after the colon."
            )
        entries = {}
        for name, value in node.items():
            key = with_position_of(TextNode(name), value)
            key.span = value.key_span or value.span
            key.is_null = False
            entries[key] = value
        return entries

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        keys = handler.generate_schema(Annotated[str, Scalar(self.read)])
        mapping = core_schema.dict_schema(keys, handler.generate_schema(source.__args__[1]))
        return core_schema.no_info_before_validator_function(self._normalize, mapping)

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        value = handler(schema)["additionalProperties"]
        if self.default_name:
            return {"anyOf": [value, {"type": "object", "additionalProperties": value, "minProperties": 1}]}
        return {"type": ["object", "null"], "additionalProperties": value}


class BaseSection(BaseModel):
    """A mapping with known keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        use_attribute_docstrings=True,
        defer_build=True,
    )
    shorthand: ClassVar[str | None] = None
    """The key whose value may stand for the whole mapping."""
    _span: Span = Span()
    _is_shorthand: bool = False

    @property
    def span(self) -> Span:
        return self._span

    @property
    def is_shorthand(self) -> bool:
        return self._is_shorthand

    @classmethod
    def known_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, node: Node, handler: Callable[[object], Self]) -> Self:
        is_shorthand = not isinstance(node, MappingNode)
        if cls.shorthand and is_shorthand:
            node = with_position_of(MappingNode({cls.shorthand: node}), node)
        if is_null(node):
            node = with_position_of(MappingNode(), node)
        if not isinstance(node, MappingNode):
            keys = ", ".join(cls.known_keys())
            raise invalid("a mapping is expected here", f"Write KEY: VALUE, with a space. The keys: {keys}.")
        for value in node.values():
            value.sibling_keys = cls.known_keys
        section = handler(node)
        section._span = node.key_span or node.span
        section._is_shorthand = is_shorthand
        return section

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        result = handler(schema)
        mapping = handler.resolve_ref_schema(result)
        if cls.shorthand and "properties" in mapping:
            whole = dict(mapping)
            value = whole["properties"][cls.shorthand]
            one_item = value["anyOf"][0] if "anyOf" in value else value
            mapping.clear()
            mapping["anyOf"] = [one_item, whole]
        return result
