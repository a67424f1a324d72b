import json

import pytest
from actions_runner import parse_outputs
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelforge.cli import main, output
from wheelforge.report import github
from wheelforge.report.document import Document, plain

HOSTILE = st.lists(st.sampled_from(["\n", "\r", "::", "##[", "%0A", " ", ",", "error", "x=1", "<<"])).map(
    "".join
)


@pytest.fixture
def runner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    return tmp_path


def test_an_annotation_escapes_message_and_place():
    assert github.annotation("error", "50%\nof it", "a,b:c.yaml", 3, 14) == (
        "::error file=a%2Cb%3Ac.yaml,line=3,col=14::50%25%0Aof it"
    )
    assert github.annotation("warning", "plain") == "::warning::plain"


@settings(derandomize=True)
@given(HOSTILE)
def test_foreign_text_gives_no_command_and_sets_no_output(text):
    assert len(github.annotation("error", text, text).splitlines()) == 1
    lines = github.group(text, [text]).splitlines()
    assert [line for line in lines if line.lstrip().startswith("::") or "##[" in line] == [
        lines[0],
        "::endgroup::",
    ]
    assert parse_outputs(github.outputs({"a": text, "b": "2"}) + "\n") == {"a": text, "b": "2"}


def test_each_problem_of_a_matrix_is_annotated_on_its_line(runner, capsys):
    (runner / "ci").mkdir()
    (runner / "ci/matrix.yaml").write_text("cuda: 12.6\npython: 3.12\nsm: [80, 120]\nlabl: none\n")
    assert main(["ci", "matrix", "--json", "-m", str(runner / "ci/matrix.yaml")]) == 2
    printed = capsys.readouterr()
    places = [line.split("::")[1] for line in printed.err.splitlines() if line.startswith("::")]
    assert places == ["error file=ci/matrix.yaml,line=3,col=10", "error file=ci/matrix.yaml,line=4,col=1"]
    assert printed.out == ""


def test_the_job_matrix_is_an_output(runner, capsys):
    (runner / "matrix.yaml").write_text("cuda: 12.6\npython: [3.10, 3.14t]\nsm: [80]\n")
    assert main(["ci", "matrix"]) == 0
    outputs = parse_outputs((runner / "output").read_text())
    assert json.loads(outputs["matrix"]) == json.loads(capsys.readouterr().out)
    assert outputs["pythons"] == "3.10\n3.14t"
    assert "8.0 (A100)" in (runner / "summary").read_text()


def test_a_summary_stays_under_githubs_limit(runner):
    for _ in range(3):
        output.write_summary(Document([plain("é row\n" * 100_000)]))
    assert (runner / "summary").stat().st_size < 2**20
    assert (runner / "summary").read_text().count("cut short") == 1


def test_outside_actions_nothing_is_written(runner, monkeypatch, capsys):
    monkeypatch.delenv("GITHUB_ACTIONS")
    output.write_summary(Document([plain("x")]))
    output.write_outputs({"a": "1"})
    output.annotate("error", "x")
    assert not list(runner.iterdir())
    assert capsys.readouterr() == ("", "")
