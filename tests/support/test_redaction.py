"""A secret is masked however the program that prints it has escaped it."""

import json
import re
import shlex
from urllib.parse import quote

import pytest

from wheelforge.support.redaction import redact

ESCAPES = {
    "as it is": str,
    "repr": repr,
    "ascii": ascii,
    "bytes": lambda text: repr(text.encode()),
    "JSON": json.dumps,
    "JSON in repr": lambda text: repr([json.dumps(text)]),
    "shlex": shlex.quote,
    "shlex in JSON": lambda text: json.dumps(shlex.quote(text)),
    "bash": lambda text: text.replace("'", r"'\''").replace(" ", r"\ "),
    "read by a shell": lambda text: text.replace("\\", ""),
    "read by echo": lambda text: text.replace(r"\t", "\t"),
    "URL": quote,
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_each_spelling_is_masked(escape):
    for middle in ("\\", "\\\\", r"\t", "'", "'\"", r"\"", " $", "é", "\N{KEY}", "\t", "%41"):
        secret = f"hunter{middle}2swordfish"
        masked = redact(f"before {escape(secret)} after", [secret])
        assert re.fullmatch(r"before \W*b?\W*\*{3}\W* after", masked), secret


def test_other_text_stays():
    text = r"hunter 2 hunter\3 ab \\\\"
    assert redact(text, [r"hunter\2", "a\\b\\", "1"]) == text


def test_credentials_in_urls_are_masked_and_short_secrets_are_not():
    assert redact("https://me:p@ss@host/x, https://host/t/ab-12345678/c key", ["key!", "1"]) == (
        "https://***@host/x, https://host/t/***/c key"
    )
