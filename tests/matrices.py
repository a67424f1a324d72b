"""Planning matrices that a test writes out."""

import textwrap
from pathlib import Path

import pytest

from wheelforge.matrix.load import plan_from
from wheelforge.matrix.problems import MatrixError


def plan(text):
    return plan_from(Path("matrix.yaml"), text if isinstance(text, bytes) else textwrap.dedent(text).encode())


def matrix(cuda="12.9", python="3.12", sm="[80, 90]", **keys):
    """One line a key, in this order; None leaves a key out."""
    keys = {"cuda": cuda, "python": python, "sm": sm, **keys}
    return "".join(f"{key.replace('_', '-')}: {value}\n" for key, value in keys.items() if value is not None)


def cells(**keys):
    return {cell.id: cell for cell in plan(matrix(**keys)).cells}


def cell(**keys):
    (only,) = plan(matrix(**keys)).cells
    return only


def refusal(text):
    with pytest.raises(MatrixError) as caught:
        plan(text)
    return caught.value


def problem(**keys):
    (only,) = refusal(matrix(**keys)).problems
    return only


def spelt(targets):
    return " ".join(map(str, targets))
