"""The line that starts the loader. test_split.py runs it in real wheels."""

import ast

import pytest

from wheelforge.wheel.hooks import with_first_statement


@pytest.mark.parametrize(
    ("source", "place"),
    [
        (b"", 0),
        (b"# a comment alone", 0),
        (b"import a\n", 0),
        (b"@decorated\ndef f(): pass\n", 0),
        (b'"""Doc\nstring."""', 1),
        (b'("Doc" "string")\nimport a', 1),
        (b'"Doc"; import a\n', 1),
        (b'"-".join(a)\n', 0),
        (b'#!/bin/python\r\n"Doc"\r\nfrom __future__ import (\r\n  annotations,\r\n)\r\n\r\nimport a\r\n', 2),
        (b'\xef\xbb\xbf"Zo\xc3\xab"\nimport a\n', 1),
        (b'# coding: latin-1\n"Zo\xeb"\nimport a\n', 1),
    ],
)
def test_the_hook_is_the_first_statement_that_runs(source, place):
    edited = ast.parse(with_first_statement(source, "hook()  # why"))
    compile(edited, "edited", "exec")
    assert ast.unparse(edited.body.pop(place)) == "hook()"
    assert ast.dump(edited) == ast.dump(ast.parse(source))


def test_a_file_for_a_newer_python_takes_the_hook():
    assert with_first_statement(b"lazy import a\n", "hook()") == b"hook()\nlazy import a\n"
