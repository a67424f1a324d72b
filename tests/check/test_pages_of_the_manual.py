"""docs/findings.md, docs/check.md and docs/api.md against the code."""

import argparse
import doctest
import re
from pathlib import Path
from typing import get_args

import pytest
from check_samples import K, compiled, kernel, linked, make_wheel, write_matrix

import wheelforge
from wheelforge.check.result import Code, Verdict
from wheelforge.cli.commands import check

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def test_each_code_has_an_entry_that_ends_in_its_remedy():
    entries = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", page("findings.md"), re.MULTILINE | re.DOTALL))
    assert list(entries) == list(get_args(Code))
    for code, text in entries.items():
        assert text.strip().split("\n\n")[-1].startswith("**Remedy.** "), code


def test_each_code_is_given_by_something():
    package = Path(wheelforge.__file__).parent
    sources = list(package.glob("check/**/*.py"))
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    assert set(re.findall(r'Finding\(\s*"([\w-]+)"', text)) == set(get_args(Code))


def test_each_option_verdict_and_name_is_described():
    parser = argparse.ArgumentParser(add_help=False)
    check.configure(parser)
    for word in (
        *re.findall(r"--[\w-]+", parser.format_help()),
        *(f"`{each}`" for each in get_args(Verdict)),
    ):
        assert word in page("check.md")
    for name in wheelforge.__all__:
        assert (f"`{name}" in page("api.md"), getattr(wheelforge, name).__name__) == (True, name)


@pytest.mark.toolchain
def test_the_examples_of_the_api(tmp_path, monkeypatch):
    library = linked(compiled(K.replace(" k(", " scale("), "80 90"), compiled(kernel("int4_gemm"), "80"))
    wheel = make_wheel(tmp_path, {"my_lib/_C.so": library})
    (tmp_path / "dist").mkdir()
    wheel.rename(tmp_path / "dist" / wheel.name)
    write_matrix(tmp_path, "sm: 80")
    monkeypatch.chdir(tmp_path)

    text = page("api.md")
    session = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(session, {}, "api.md", None, 0))
    assert (results.failed, results.attempted) == (0, session.count(">>> "))
    (module,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(module, names := {})
    names["test_kernels"]()
