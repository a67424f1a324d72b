"""`check --baseline`: what an earlier report has does not fail, and all else does."""

import json

import pytest
from environments import Env, faults, kernels, library, report, run, write
from wheel_trees import make_tree

import wheelforge
from wheelforge.wheel.archive import pack


def wheel(folder, version, names, *, name="my_lib", member="ops.libs/libk-0123abcd.so.1.0", sms=(80,)):
    files = {member: library(code=kernels(*sms, names=names))}
    out = folder / name / version
    (out / "tree").mkdir(parents=True)
    tree = make_tree(out / "tree", files, name=name, version=version)
    (tree / f"my_lib-{version}.dist-info").rename(tree / f"{name}-{version}.dist-info")
    return pack(tree, out, epoch=1_700_000_000)


def save(path, found):
    path.write_text(json.dumps(found), encoding="utf-16")  # As PowerShell's `>` does.
    return path


@pytest.fixture
def baseline(tmp_path, capsys):
    found = report(capsys, wheel(tmp_path, "1.0", ("a", "b")), "--gpu", "8.0,9.0", "--sm", "80,90")
    assert {code for _, _, code in faults(found)} == {"kernel-missing", "target-missing"}
    return save(tmp_path / "baseline.json", found)


@pytest.mark.parametrize(
    ("changes", "asked", "ok"),
    [
        (
            {"names": ("a", "b"), "member": "ops.libs/libk-fedc9876.so.1.1"},
            ["--gpu", "9.0", "--sm", "90"],
            True,
        ),
        ({"names": ("a",)}, ["--gpu", "9.0"], True),
        ({"names": ("a", "c")}, ["--gpu", "9.0"], False),
        ({"names": ("a",)}, ["--gpu", "9.0,10.0"], False),
        ({"names": ("a",)}, ["--sm", "90,100"], False),
        ({"names": ("a",), "member": "ops/other.so"}, ["--gpu", "9.0"], False),
        ({"names": ("a",), "name": "other"}, ["--gpu", "9.0"], False),
    ],
)
def test_a_later_version(tmp_path, capsys, baseline, changes, asked, ok):
    found = report(capsys, wheel(tmp_path, "2.0", **changes), *asked, "--baseline", baseline)
    assert (found["ok"], bool(faults(found))) == (ok, True)


def test_a_report_that_used_a_baseline_is_one(tmp_path, capsys, baseline):
    later = wheel(tmp_path, "2.0", ("a",))
    second = save(tmp_path / "second.json", report(capsys, later, "--gpu", "9.0", "--baseline", baseline))
    assert wheelforge.check_file(later, gpus="9.0", baseline=second).ok


def test_the_gap_of_one_cell_does_not_excuse_another(tmp_path, capsys):
    old = [wheel(tmp_path, "1.0+cu118", ("a",)), wheel(tmp_path, "1.0+cu126", ("a",), sms=(80, 90))]
    baseline = save(tmp_path / "baseline.json", report(capsys, *old, "--gpu", "9.0"))
    new = [wheel(tmp_path, "2.0+cu118", ("a",)), wheel(tmp_path, "2.0+cu126", ("a",))]
    found = report(capsys, *new, "--gpu", "9.0", "--baseline", baseline)
    assert [file["ok"] for file in found["files"]] == [True, False]


@pytest.mark.parametrize(("calls", "ok"), [(("_ZN2at1aEv",), True), (("_ZN2at1bEv",), False)])
def test_the_symbols_of_an_environment(tmp_path, capsys, calls, ok):
    c10 = library("libc10.so")
    envs = [Env(tmp_path / "old"), Env(tmp_path / "new")]
    for env, version, symbols in zip(envs, "12", [("_ZN2at1aEv",), calls], strict=True):
        env.install("torch", {"torch/lib/libc10.so": c10}, version)
        env.install("ops", {"ops/_C.so": library(calls=symbols, links=(c10,))}, version)
    baseline = save(tmp_path / "baseline.json", report(capsys, "--env", envs[0].prefix))
    assert report(capsys, "--env", envs[1].prefix, "--baseline", baseline)["ok"] == ok
    out = run(capsys, "--env", envs[1].prefix, "--baseline", baseline, "--gpu", "9.0")[1]
    assert ("only as the baseline accepts the errors of ops" in out) == ok


@pytest.mark.parametrize("text", ["", "[]", '{"files": [{"path": "a.whl", "binaries": []}]}'])
def test_what_is_no_report(tmp_path, capsys, text):
    write(tmp_path, {"b.json": text})
    code, _, err = run(capsys, "a.whl", "--baseline", tmp_path / "b.json")
    assert (code, "not a report of the check" in err) == (2, True)
