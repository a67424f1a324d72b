"""`extends`: a matrix's document, laid over those of its bases."""

import os
from collections.abc import Sequence
from pathlib import Path

from wheelforge.matrix.limits import MAX_BASES, MAX_BYTES
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.syntax.document import parse, parse_base
from wheelforge.matrix.syntax.nodes import MappingNode, Node, TextNode, with_position_of
from wheelforge.support.errors import InputError

_MERGED_KEYS = ("env", "cmake-defines", "check", "modules")
_ORIGIN_KEYS = ("git", "pypi", "path")


def read_bytes(path: Path) -> bytes:
    """Read a matrix file up to one byte past the size limit, which is enough to refuse it."""
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def parse_with_bases(path: Path, data: bytes) -> tuple[MappingNode, Problems]:
    """Parse a matrix and lay it over its bases. `Problems.paths` then lists it and them, nearest first."""
    document, problems = parse(path, data)
    documents = [document]
    while "extends" in document:
        document = _read_base(document.pop("extends"), problems)
        documents.append(document)
    merged = documents.pop()
    for upper in reversed(documents):
        for key, node in upper.items():
            merged[key] = _on_top(key, merged.get(key), node)
    merged.span = documents[0].span if documents else merged.span
    return merged, problems


def without_bases(files: Sequence[Path]) -> list[Path]:
    """Leave out the files that others extend, unless they are whole matrices with a project of their own."""
    extended: set[str] = set()
    partial = set()
    for path in files:
        try:
            root, problems = parse_with_bases(path, read_bytes(path))
        except (OSError, InputError):
            continue  # Planning it says what is wrong.
        extended.update(map(os.path.realpath, problems.paths[1:]))
        if not ({"project", "cuda", "python"} <= root.keys() and ("sm" in root or "gpus" in root)):
            partial.add(path)
    return [path for path in files if not (path in partial and os.path.realpath(path) in extended)]


def _read_base(name: Node, problems: Problems) -> MappingNode:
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
    return parse_base(path, data, problems)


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
