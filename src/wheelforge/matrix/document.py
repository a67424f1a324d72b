"""Parsing a matrix file as YAML, and laying it over the files that it `extends`."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from wheelforge.matrix.limits import MAX_BASES, MAX_BYTES, MAX_DEPTH, MAX_LENGTH, MAX_VALUES
from wheelforge.matrix.located import (
    KeyPath,
    ListNode,
    MappingNode,
    N,
    Node,
    Span,
    TextNode,
    is_null,
    with_position_of,
)
from wheelforge.matrix.problems import (
    CONFUSABLE,
    LINE_BREAK,
    MatrixError,
    MatrixProblem,
    Problems,
    describe_character,
)

_EXAMPLE = "A whole matrix is three lines:\n  cuda: [12.6, 13.0]\n  python: [3.12]\n  sm: [80, 90+ptx]"

_QUOTING_HINT = (
    'Put a value in quotes if it starts with one of > ! * { or holds ": ", as in ">=12.8" or "*.so".'
)
_MERGED_KEYS = ("env", "cmake-defines", "check", "modules")
_ORIGIN_KEYS = ("git", "pypi", "path")


def read_bytes(path: Path) -> bytes:
    """Read a matrix file up to one byte past the size limit, which is enough to refuse it."""
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def parse_with_bases(path: Path, data: bytes, problems: Problems) -> MappingNode:
    """Parse a matrix and lay it over its bases. `problems.paths` then lists it and them, nearest first."""
    document = parse(path, data, problems)
    if "extends" not in document:
        return document
    merged = _parse_base(document.pop("extends"), problems)
    for key, node in document.items():
        merged[key] = _on_top(key, merged.get(key), node)
    merged.span = document.span
    return merged


def _parse_base(name: Node, problems: Problems) -> MappingNode:
    if not isinstance(name, TextNode) or name.is_null or not name.strip() or "\0" in name:
        hint = "Write extends: base.yaml. That file may extend another."
        problems.fail(name.key_span or name.span, "extends takes the name of one file", hint)
    path = problems.paths[-1].parent / name
    if os.path.realpath(path) in map(os.path.realpath, problems.paths):
        chain = " extends ".join(map(str, [*problems.paths, path]))
        problems.fail(name.span, f"extends makes a cycle: {chain}", "Remove one of these.")
    if len(problems.paths) > MAX_BASES:
        problems.fail(name.span, f"this chain has more than {MAX_BASES} bases", "Join some of them.")
    try:
        data = read_bytes(path)
    except OSError as error:
        hint = "Name a matrix file on this machine, relative to this one."
        problems.fail(name.span, f"the base {path} cannot be read: {error.strerror}", hint)
    return parse_with_bases(path, data, problems)


def _on_top(key: str, lower: Node | None, upper: Node) -> Node:
    """Lay a key's value over that of the base. Some mappings merge, and all else replaces."""
    if not isinstance(upper, MappingNode):
        return upper
    # A project that names no origin refines the base's, as with another ref.
    refines_project = key == "project" and not any(origin in upper for origin in _ORIGIN_KEYS)
    if refines_project and isinstance(lower, TextNode) and not lower.is_null:
        lower = MappingNode(path=lower)
    if isinstance(lower, MappingNode) and (refines_project or key in _MERGED_KEYS):
        return with_position_of(MappingNode(lower | upper), upper)
    return upper


def parse(path: Path, data: bytes, problems: Problems, example: str = _EXAMPLE) -> MappingNode:
    """Parse one file into its root mapping. `example` is shown if it has no keys."""
    text = _decode(path, data)
    file = problems.add_file(path, text)
    if unprintable := yaml.reader.Reader.NON_PRINTABLE.search(text):
        span = _end_of(text[: unprintable.start()])._replace(file=file)
        problems.fail(span, f"the character {unprintable[0]!a} is not allowed", "Remove it.")
    try:
        root = _Composer(text, file, problems).document()
    except yaml.MarkedYAMLError as error:
        span, message, hint = _explain(error, problems.lines[file])
        problems.fail(span._replace(file=file), message, hint)
    if not isinstance(root, MappingNode):
        message = "the file holds no keys" if root else "the file is empty"
        problems.fail(root.span._replace(file=file), message, example)
    return root


def _decode(path: Path, data: bytes) -> str:
    if len(data) > MAX_BYTES:
        message = f"the file is larger than {MAX_BYTES:,} bytes"
        raise MatrixError([MatrixProblem(path, 1, 1, message, "Is it the matrix?")])
    try:
        # JSON and YAML tell UTF-8, UTF-16 and UTF-32 apart by the same rules.
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        place = _end_of(error.object[: error.start].decode(error.encoding, "replace"))
        message = f"this is not {error.encoding.upper()} text"
        problem = MatrixProblem(path, place.line, place.column, message, "Save the file as UTF-8.")
        raise MatrixError([problem]) from None


def _end_of(text: str) -> Span:
    lines = LINE_BREAK.split(text)
    return Span(len(lines), len(lines[-1]) + 1)


def _explain(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[Span, str, str]:
    """Turn a YAML syntax error into a span, a message and a hint."""
    mark = error.problem_mark
    line = mark.line if mark else 0
    column = mark.column if mark else 0
    text = lines[line] if line < len(lines) else ""
    if "\t" in text[: column + 1]:
        return Span(line + 1, text.index("\t") + 1), "YAML allows no tab here", "Indent with spaces."
    if text.startswith("```"):
        return Span(line + 1, 1, 3), "this is a Markdown fence, not YAML", "Remove the lines with backticks."
    context = ""
    if error.context_mark and error.context_mark.line != line:
        context = f" ({error.context} from line {error.context_mark.line + 1})"
    hint = f"Check the indentation, the brackets and the space after each colon.\n{_QUOTING_HINT}"
    return Span(line + 1, column + 1), f"this is not valid YAML: {error.problem}{context}", hint


class _Composer:
    """Makes nodes of the YAML parser's events, with aliases and merge keys written out.

    It works event by event, so that a limit stops a huge document before it fills the memory.
    """

    def __init__(self, text: str, file: int, problems: Problems) -> None:
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._lines = problems.lines[file]
        self._problems = problems
        self._file = file
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Node:
        """Read the file, and return the root of its one document that is not empty."""
        first: Node | None = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            root = self._node(event, ())
            if is_null(root):
                continue
            if first is not None:
                self._problems.fail(
                    root.span, "a second YAML document starts here", "Remove the --- above it."
                )
            first = root
        return TextNode() if first is None else first

    def _node(self, event: Any, key_path: KeyPath) -> Node:
        span = _span_of(event, self._file)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._problems.fail(
                    span, f"no finished anchor &{event.anchor} stands above this alias", _QUOTING_HINT
                )
            return self._copy(self._anchors[event.anchor], key_path, span)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            self._problems.fail(
                span, f"YAML reads {event.tag} as a type, and a matrix has none", _QUOTING_HINT
            )
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = self._register(TextNode(event.value), key_path, span)
            node.is_null = not event.style and event.value in ("", "~", "null", "Null", "NULL")
            self._warn_of_confusable(event, key_path)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._register(ListNode(), key_path, span)
            for index, child in enumerate(self._children()):
                node.append(self._node(child, (*key_path, index)))
        else:
            node = self._read_mapping(self._register(MappingNode(), key_path, span))
        node.span = span
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _warn_of_confusable(self, event: Any, key_path: KeyPath) -> None:
        """Warn of a look-alike character in a value. In a flag or a pattern, no later step would notice."""
        found = CONFUSABLE.search(event.value)
        if found is None or key_path[-1:] == ("why",):
            return
        start = event.start_mark
        end = event.end_mark
        for index, line in enumerate(self._lines[start.line : end.line + 1], start.line):
            first = start.column if index == start.line else 0
            last = end.column if index == end.line else len(line)
            # One that is not in the file's text was written as an escape, and so is intended.
            if (column := line.find(found[0], first, last)) >= 0:
                hint = f'type it again or, if it is meant, write "\\u{ord(found[0]):04x}" in double quotes'
                message = f"this value holds {describe_character(found[0])}: {hint}"
                self._problems.warn(Span(index + 1, column + 1, file=self._file), message)
                return

    def _children(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def _read_mapping(self, mapping: MappingNode) -> MappingNode:
        merged: list[Node] = []
        for event in self._children():
            key = self._node(event, (*mapping.key_path, ""))
            if not isinstance(key, TextNode):
                self._problems.fail(key.span, "a key must be a word", _QUOTING_HINT)
            value = self._node(next(self._events), (*mapping.key_path, str(key)))
            value.key_span = key.span
            if key == "<<":
                merged += value if isinstance(value, ListNode) else [value]
            elif key in mapping:
                first = mapping[key].key_span or mapping.span
                hint = f"It is first given in line {first.line}. Keep one, or join the two."
                self._problems.error(key.span, f"the key {str(key)!r} is given twice", hint)
                self._problems.invalid_keys.add(str(value.key_path[0]))
            else:
                mapping[str(key)] = value
        for source in merged:
            self._merge(source, mapping)
        return mapping

    def _merge(self, source: Node, mapping: MappingNode) -> None:
        """Apply a `<<` key. The mapping's own keys win."""
        if not isinstance(source, MappingNode):
            self._problems.fail(source.span, "only a mapping can be merged with <<", "Write <<: *ANCHOR")
        for name, value in source.items():
            if name not in mapping:
                mapping[name] = self._copy(value, (*mapping.key_path, name), source.span)

    def _copy(self, node: Node, key_path: KeyPath, alias: Span) -> Node:
        """Write an alias out. Its values keep their positions under the anchor."""
        if isinstance(node, TextNode):
            return self._register(with_position_of(TextNode(node), node), key_path, alias)
        if isinstance(node, ListNode):
            items = self._register(with_position_of(ListNode(), node), key_path, alias)
            for index, child in enumerate(node):
                items.append(self._copy(child, (*key_path, index), alias))
            return items
        mapping = self._register(with_position_of(MappingNode(), node), key_path, alias)
        self._characters += sum(map(len, node))
        for key, child in node.items():
            mapping[key] = self._copy(child, (*key_path, key), alias)
        return mapping

    def _register(self, node: N, key_path: KeyPath, span: Span) -> N:
        """Count a new node against the limits, and tell it its key path."""
        length = len(node) if isinstance(node, TextNode) else 0
        self._values += 1
        self._characters += length
        if len(key_path) > MAX_DEPTH:
            self._problems.fail(span, f"this is nested more than {MAX_DEPTH} deep", "Flatten it.")
        if length > MAX_LENGTH:
            self._problems.fail(span, f"this value is longer than {MAX_LENGTH:,} characters", "Shorten it.")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES:,} characters"
            self._problems.fail(span, f"with its aliases written out, the matrix passes {limit}", "Split it.")
        node.key_path = key_path
        return node


def _span_of(event: Any, file: int) -> Span:
    start = event.start_mark
    end = event.end_mark
    length = end.column - start.column if end.line == start.line else 1
    return Span(start.line + 1, start.column + 1, length, file)
