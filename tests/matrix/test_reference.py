"""The schema and the reference page follow the model."""

import json
import re
import runpy
from pathlib import Path

import jsonschema
import pytest
import yaml
from matrices import matrix, plan

from wheelforge.matrix.model import Matrix

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "matrix.md").read_text("utf-8")
SCHEMA = json.loads((DOCS / "matrix.schema.json").read_text())
FURTHER = [
    matrix(layout="{split: [[80], 90]}", env="{A: 1, B: true, C: }", exclude="", x_base="[1]"),
    matrix(sm="[[80], {sm: 90}]", layout="fat", gpus="[A100, {gpus: 9.0, jit: true}]", check="{require: k}"),
]


def test_the_generated_files_are_current():
    for path, text in runpy.run_path(str(DOCS / "matrix_reference.py"))["files"]().items():
        assert path.read_text("utf-8") == text, "run: python docs/matrix_reference.py"


def test_every_key_is_described():
    assert [key for key in Matrix.known_keys() if f"\n| `{key}`" not in PAGE] == []


@pytest.mark.parametrize("text", [*re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL), *FURTHER])
def test_the_schema_takes_what_the_reader_takes(text):
    assert plan(text).warnings == ()
    jsonschema.validate(yaml.safe_load(text), SCHEMA)


@pytest.mark.parametrize(
    "text", [matrix(pyton="3"), matrix(sm=None), matrix(cuda="[]"), matrix(sm="[{sm: 80, wen: {cuda: 12}}]")]
)
def test_the_schema_refuses_what_has_the_wrong_shape(text):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text), SCHEMA)
