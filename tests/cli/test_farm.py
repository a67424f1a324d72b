"""A folder of matrices: what is planned, chosen, dealt to jobs and verified. Nothing is compiled."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import binary_samples as samples
import psutil
import pytest
from release_wheels import wheel_for, write_manifest

from wheelforge.build.provision import Provision
from wheelforge.build.session import Observer, Options, open_session
from wheelforge.cli import main
from wheelforge.matrix.load import load_farm, load_plan
from wheelforge.project.sources.tree import source_digest
from wheelforge.support import process
from wheelforge.support.errors import InputError
from wheelforge.wheelhouse.folder import built_wheels_in
from wheelforge.wheelhouse.manifest import manifest_path, read_manifest
from wheelforge.wheelhouse.output import OutputFolder

BASE = "cuda: [12.6, 12.9]\npython: 3.12\nsm: [80]\n"
FARM = Path("farm")
OUT = Path("wheelhouse")
CELL = "cu129-default-cp312"


@pytest.fixture(autouse=True)
def farm(tmp_path, monkeypatch):
    """Two versions of one project."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    FARM.mkdir()
    (FARM / "base.yaml").write_text(BASE)
    for name, version in (("a", "1.0"), ("b", "2.0")):
        Path(name).mkdir()
        Path(name, "pyproject.toml").write_text(f"[project]\nname = 'mylib'\nversion = '{version}'\n")
        (FARM / f"{name}.yaml").write_text(f"extends: base.yaml\nproject: ../{name}\n")


@pytest.fixture
def run(capsys):
    def run(*words):
        code = main([*words, "-m", str(FARM), "--json"])
        out, run.err = capsys.readouterr()
        return code, json.loads(out or "{}")

    return run


def names(entries):
    return sorted({entry["matrix"] for entry in entries})


def build(name, version, out=OUT, recorded=None):
    """What a build of the matrix would leave."""
    (plan,) = [plan for plan in load_farm(FARM).plans if plan.name == name]
    code = samples.fatbin(samples.entry(samples.cubin(["kernel"], 80), sm=80))
    wheels = []
    for cell in plan.cells:
        wheel = wheel_for(out, cell, source=source_digest(plan, out), version=version, code=code)
        fields = {"matrix": name if recorded is None else recorded, "project": "mylib"}
        manifest = read_manifest(manifest_path(wheel)).model_copy(update=fields)
        manifest_path(wheel).write_text(manifest.model_dump_json())
        wheels.append(wheel)
    return wheels


def problems(data):
    return sorted({(problem["code"], problem.get("matrix")) for problem in data["problems"]}, key=str)


def test_files_that_are_no_matrices_are_not_built(run):
    (FARM / "patches.yaml").mkdir()
    for name in ("a.yaml~", "a.yaml.bak", ".#a.yaml", "_draft.yaml", "patches.yaml/c.yaml"):
        (FARM / name).write_text("cuda: [")
    (FARM / "mkdocs.yml").write_text("site_name: Wheels\n")
    code, data = run("plan")
    assert (code, names(data["cells"]), len(data["cells"])) == (0, ["a", "b"], 4)
    reasons = {Path(entry["file"]).name: entry["reason"] for entry in data["not_built"]}
    assert reasons == {"_draft.yaml": "set aside", "base.yaml": "a base", "mkdocs.yml": "no matrix"}
    assert "mkdocs.yml is skipped" in run.err


def test_a_whole_matrix_is_built_although_another_extends_it(run):
    (FARM / "c.yml").write_text("extends: a.yaml\ncuda: 13.0\n")
    assert names(run("plan")[1]["cells"]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("files", "failed"),
    [
        ({"c.yaml": "cuda: ["}, ["c"]),
        ({"c.yaml": ""}, ["c"]),
        ({"c.yaml": "python: 3.12\n"}, ["c"]),
        ({"c.yaml": "extends: d.yaml\n", "d.yaml": "extends: c.yaml\n"}, ["c", "d"]),
        ({"c.yaml": BASE, "c.yml": BASE}, ["c"]),
        ({"a copy.yaml": BASE}, ["a copy"]),
    ],
)
def test_a_broken_matrix_is_reported_and_stops_no_other(run, files, failed):
    for name, text in files.items():
        (FARM / name).write_text(text)
    code, data = run("plan")
    assert (code, names(data["cells"]), names(data["failed_matrices"])) == (2, ["a", "b"], failed)
    assert f"error: {failed[0]}: " in run.err
    assert run("plan", "--only", "a/*")[0] == 0
    assert run("plan", "--only", "cu129-*")[0] == 2


def test_a_folder_with_a_matrix_yaml_is_that_matrix(run):
    (FARM / "matrix.yaml").write_text(BASE)
    code, data = run("plan")
    assert (code, list(data)) == (0, ["schema", "cells", "bundles", "left_out", "warnings"])
    assert ["matrix" in cell for cell in data["cells"]] == [False, False]
    assert "Not used: a.yaml, b.yaml" in run.err


@pytest.mark.parametrize(
    ("pattern", "chosen"), [("cu129-*", ["a", "b"]), ("b/cu129-*", ["b"]), (f"[ab]/{CELL}", ["a", "b"])]
)
def test_only_takes_a_name(run, pattern, chosen):
    cells = run("plan", "--only", pattern)[1]["cells"]
    assert [(cell["matrix"], cell["id"]) for cell in cells] == [(name, CELL) for name in chosen]


@pytest.mark.parametrize(("pattern", "hint"), [("a", "'a/*'"), ("c/*", "are a, b"), ("a/cu13*", f"a/{CELL}")])
def test_a_pattern_that_matches_nothing_is_refused(run, pattern, hint):
    assert run("plan", "--only", pattern)[0] == 2
    assert hint in run.err


def test_shards_deal_the_whole_farm(run):
    shards = [run("plan", "--shard", f"{number}/4")[1]["cells"] for number in range(1, 5)]
    assert len({(cell["matrix"], cell["id"]) for (cell,) in shards}) == 4


def test_the_text_has_a_row_for_each_matrix(capsys):
    assert main(["plan", "-m", "farm"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["a", "2", "12.6", "12.9", "-", "3.12", "x86_64", "sm_80"]
    assert lines[-1].startswith("4 cells in 2 matrices")


def test_jobs_of_equal_families_stay_apart(run):
    (FARM / "c.yaml").write_text("cuda: [")
    code, data = run("ci", "matrix")
    assert (code, len({job["id"] for job in data["include"]})) == (2, 4)
    job = data["include"][-1]
    assert (job["id"], job["cells"], job["matrix"]) == ("b-cu129-default", f"b/{CELL}", "b")
    assert run("ci", "matrix", "--keep-going") == (0, data)


@pytest.mark.integration
def test_nox_has_a_session_for_each_cell_and_each_broken_matrix():
    (FARM / "c.yaml").write_text("cuda: [")
    Path("noxfile.py").write_text("from wheelforge.ci.nox import add_sessions\nadd_sessions('farm')\n")
    listed = subprocess.check_output([sys.executable, "-m", "nox", "--list", "--json"])
    assert [each["session"] for each in json.loads(listed)][-2:] == [f"build-b-{CELL}", "build-c"]


@pytest.mark.parametrize("command", ["build", "lock"])
def test_each_matrix_without_a_source_is_reported(run, command):
    for name in "ab":
        Path(name, "pyproject.toml").unlink()
    code, data = run(command, "--engine", "local")
    assert (code, data["ok"], names(data["failed_matrices"])) == (2, False, ["a", "b"])


def test_a_matrix_withdraws_only_its_own_wheels():
    build("a", "1.0")
    of_b = build("b", "2.0")
    Path("a/new.py").touch()
    quiet = Observer(lambda *unused: None, lambda note: None)
    for plan in (load_farm(FARM).plans[0], load_plan(FARM / "a.yaml")):
        with open_session(plan, Options(engine="local"), quiet, plan.cells):
            assert [built.wheel for built in built_wheels_in(OUT)] == of_b


def operations(matrices, monkeypatch):
    """What a run does before it compiles, and when it is stopped there. Each matrix has outdated wheels."""
    farm, output = Path(f"farm{matrices}"), Path(f"output{matrices}")
    farm.mkdir()
    for number in range(matrices):
        (farm / f"m{number}.yaml").write_text(f"{BASE}project: ../a\n")
    for number, plan in enumerate(load_farm(farm).plans):
        for cell in plan.cells:
            wheel = wheel_for(output, cell, version=f"1.{number}", code=b"not read")
            write_manifest(wheel, cell, source=source_digest(plan, output), matrix=plan.name, project="mylib")
    counts = Counter()

    def counted(name, function):
        return lambda *words, **options: counts.update([name]) or function(*words, **options)

    def stop(provision):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        for owner, name in ((Path, "read_bytes"), (Path, "resolve"), (psutil, "process_iter")):
            patch.setattr(owner, name, counted(name, getattr(owner, name)))
        scandir = os.scandir
        patch.setattr(os, "scandir", lambda path: counts.update([str(path)]) or scandir(path))
        patch.setattr(Provision, "pin", stop)
        patch.setattr(process, "stop_all", lambda: None)
        with pytest.raises(KeyboardInterrupt):
            main(["build", "-m", str(farm), "-o", str(output), "--engine", "local"])
    assert list(output.iterdir()) == []
    counts["listings"] = counts[str(output.resolve())]
    return counts


def test_the_work_grows_in_step_with_the_farm(monkeypatch):
    small, large = operations(3, monkeypatch), operations(12, monkeypatch)
    for name in ("read_bytes", "resolve"):
        assert 0 < large[name] <= 4 * small[name], name
    for name in ("listings", "process_iter"):
        assert 0 < large[name] == small[name], name


def test_a_siblings_wheel_name_is_refused():
    build("a", "1.0")
    built = built_wheels_in(OUT)[0]
    output = OutputFolder(OUT, {"a", "b"})
    assert output.publish(built, lambda manifest: False) == built
    with pytest.raises(InputError, match="both the matrices a and b"):
        output.publish(built.with_fields(matrix="b"), lambda manifest: False)


def test_a_siblings_lock_is_no_source_of_the_project_that_holds_the_farm():
    Path("setup.py").touch()
    (FARM / "c.yaml").write_text("extends: base.yaml\nproject: ..\n")
    plan = load_farm(FARM).plans[-1]
    before = source_digest(plan, OUT)
    (FARM / "a.lock").write_text("{}")
    assert source_digest(plan, OUT) == before


@pytest.mark.parametrize("recorded", [None, ""], ids=["named", "older manifest"])
def test_verify_holds_each_wheel_against_its_own_matrix(run, recorded):
    build("a", "1.0", recorded=recorded)
    code, data = run("verify", "wheelhouse")
    assert (code, problems(data)) == (1, [("missing", "b")])
    build("b", "2.0", recorded=recorded)
    code, data = run("verify", "wheelhouse")
    assert (code, len({cell["wheel"] for cell in data["cells"]})) == (0, 4)
    assert run("verify", "wheelhouse", "--only", "a/*")[0] == 0
    assert problems(run("verify", "wheelhouse", "--require-test", "b/*")[1]) == [("untested", "b")]


@pytest.mark.parametrize(
    ("change", "code", "expected"),
    [
        (lambda: Path("b/new.py").touch(), 1, ("stale", "b")),
        (lambda: (FARM / "b.yaml").unlink(), 1, ("stray", None)),
        (lambda: (FARM / "b.yaml").write_text("cuda: ["), 2, ("matrix", "b")),
        (lambda: (FARM / "b.lock").write_text("{"), 2, ("matrix", "b")),
        (lambda: shutil.rmtree("b"), 2, ("matrix", "b")),
        (lambda: build("a", "3.0", recorded="gone"), 1, ("stray", None)),
    ],
)
def test_verify_fails_for_the_one_matrix(run, change, code, expected):
    build("a", "1.0")
    build("b", "2.0")
    change()
    found, data = run("verify", "wheelhouse")
    assert (found, data["ok"], problems(data)) == (code, False, [expected])


def test_verify_says_that_it_left_out_a_broken_matrix(capsys):
    build("a", "1.0")
    build("b", "2.0")
    (FARM / "b.yaml").write_text("cuda: [")
    assert main(["verify", "wheelhouse", "-m", "farm", "--only", "a/*"]) == 0
    assert "2 wheels for 2 cells, of 1 of 2 matrices" in capsys.readouterr().out


def test_verify_reports_one_name_from_two_matrices(run):
    build("a", "1.0", OUT / "first")
    build("b", "1.0", OUT / "second")
    assert problems(run("verify", "wheelhouse")[1]) == [("doubled", None)]
