"""From a matrix file to its plan."""

import re
from pathlib import Path

from wheelforge.matrix.extends import parse_with_bases, read_bytes
from wheelforge.matrix.located import Span
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.resolve.expand import expand
from wheelforge.matrix.resolve.hardware import check_arm_gpus
from wheelforge.matrix.resolve.references import check_references
from wheelforge.matrix.resolve.source import resolve_source
from wheelforge.matrix.syntax.model import Matrix
from wheelforge.matrix.syntax.nodes import MappingNode, Node, TextNode, walk
from wheelforge.matrix.syntax.read import read_matrix
from wheelforge.plan.cell import Plan
from wheelforge.support.errors import InputError

FILE_NAMES = ("matrix.yaml", "matrix.yml")


def load_plan(path: Path | None = None) -> Plan:
    """Plan a matrix file, or the one in a folder (by default, this one). Raises MatrixError."""
    try:
        if path is None or path.is_dir():
            path = _find(path or Path())
        data = read_bytes(path)
    except OSError as error:
        raise InputError(f"{path}: the matrix cannot be read: {error.strerror}") from None
    return plan_from(path, data)


def plan_from(path: Path, data: bytes) -> Plan:
    """Plan the bytes of a matrix file, which need not exist yet."""
    root, problems = parse_with_bases(path, data)
    matrix = read_matrix(root, problems)
    check_references(matrix, problems)
    check_arm_gpus(matrix, problems)
    _require_targets(matrix, problems)
    cells, left_out = expand(matrix, _words_per_cell(root), problems)
    problems.raise_if_any()
    project, source = resolve_source(path, matrix.project, problems)
    return Plan(path, project, cells, problems.warnings, left_out, source, tuple(problems.paths[1:]))


def _require_targets(matrix: Matrix, problems: Problems) -> None:
    """Stop unless there are targets to plan with, or GPUs to derive them from."""
    if matrix.sm:
        return
    if not matrix.gpus:
        hint = "List targets, as in sm: [80, 90+ptx], or GPUs to derive them from, as in gpus: [A100, H100]."
        problems.error(Span(), "the key 'sm' is missing", hint, unless_invalid=["sm", "gpus"])
    if not matrix.gpus or "sm" in problems.invalid_keys:
        problems.raise_if_any()


def _find(folder: Path) -> Path:
    found = [folder / name for name in FILE_NAMES if (folder / name).exists()]
    if not found:
        hint = "name one with -m, or write one with `wheelforge init`"
        raise InputError(f"there is no matrix.yaml in {folder.resolve()}: {hint}")
    if len(found) > 1:
        raise InputError(f"there are both {found[0]} and {found[1]}: remove one, or name one with -m")
    return found[0]


def _words_per_cell(root: MappingNode) -> int:
    """Count the words of the rules that one cell goes through: all but the axes, and the largest set."""
    count = 0 if "sm" in root else 1  # Derived targets count as one word.
    for key, node in root.items():
        if key == "sm" and isinstance(node, MappingNode):
            count += max(map(_count_words, node.values()), default=0)
        elif key not in ("cuda", "python", "torch", "platform"):
            count += _count_words(node)
    return count


def _count_words(root: Node) -> int:
    count = 0
    for node in walk(root):
        if isinstance(node, TextNode):
            count += len(re.split(r"[;,\s]+", node))
    return count
