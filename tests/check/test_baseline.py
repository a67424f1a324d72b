"""`check --baseline`: what an earlier report has does not fail, and all else does."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from binary_samples import cubin, entry, fatbin, shared_library
from check_samples import make_wheel
from environments import Env, faults, kernels, library, report, run, write
from wheel_trees import make_tree

import wheelforge
from wheelforge.check.baseline import Baseline
from wheelforge.check.baseline_migration import migrated
from wheelforge.wheel.archive import pack

REPORT_WITHOUT_FACTS = Path(__file__).parents[1] / "formats/v1/check-report.json"
"""What `check --json` printed for `faulty_wheel`, when findings had only their messages."""
ASKED = ("--gpu", "8.0,12.0", "--sm", "80,90", "--driver", "525")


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


@pytest.mark.integration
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


@pytest.mark.integration
def test_a_report_that_used_a_baseline_is_one(tmp_path, capsys, baseline):
    later = wheel(tmp_path, "2.0", ("a",))
    second = save(tmp_path / "second.json", report(capsys, later, "--gpu", "9.0", "--baseline", baseline))
    assert wheelforge.check_file(later, gpus="9.0", baseline=second).ok


@pytest.mark.integration
def test_the_gap_of_one_cell_does_not_excuse_another(tmp_path, capsys):
    old = [wheel(tmp_path, "1.0+cu118", ("a",)), wheel(tmp_path, "1.0+cu126", ("a",), sms=(80, 90))]
    baseline = save(tmp_path / "baseline.json", report(capsys, *old, "--gpu", "9.0"))
    new = [wheel(tmp_path, "2.0+cu118", ("a",)), wheel(tmp_path, "2.0+cu126", ("a",))]
    found = report(capsys, *new, "--gpu", "9.0", "--baseline", baseline)
    assert [file["ok"] for file in found["files"]] == [True, False]


@pytest.mark.integration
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


def faulty_wheel(folder, version="1.0", *, imports=(), glibc="2.34", unlisted="abcde"):
    """A wheel with a fault of many kinds. The keywords change one of them."""
    calls = ["PyFrame_GetVar", "PyObject_GetBuffer", "cuGreenCtxDestroy", *imports]
    files = {
        "m/_C.abi3.so": shared_library(fatbin(entry(cubin())), imports=calls, exports=["PyInit_other"]),
        "m/libglibc.so": shared_library(versions=[("libc.so.6", f"GLIBC_{glibc}")]),
        "m/libcalls.so": shared_library(imports=["cuGreenCtxDestroy"], needed=["libcudart.so.13"]),
        "m/libarm.so": shared_library(fatbin(entry(cubin())), needed=["libc.so.6"], machine=183),
        "m/old.cpython-311-x86_64-linux-gnu.so": shared_library(exports=["PyInit_old"]),
        "m/cut.fatbin": fatbin(entry(cubin()))[:-8],
    }
    path = make_wheel(folder, files, version=f"{version}+cu126", tag="cp39-abi3-manylinux_2_28_x86_64")
    with zipfile.ZipFile(path, "a") as archive:
        for name in unlisted:
            archive.writestr(f"m/{name}.txt", "")
    return path


def errors(found):
    return {code for _, severity, code in faults(found) if severity == "error"}


@pytest.fixture
def reworded(tmp_path, capsys):
    """A baseline of the faulty wheel, none of whose messages is today's."""
    found = report(capsys, faulty_wheel(tmp_path), *ASKED)
    for finding in found["files"][0]["findings"]:
        finding["message"] = "other words"
    return save(tmp_path / "reworded.json", found)


@pytest.fixture(params=["reworded", "without facts"])
def any_baseline(request):
    return request.getfixturevalue("reworded") if request.param == "reworded" else REPORT_WITHOUT_FACTS


def test_known_faults_pass_whatever_the_wording_or_age_of_the_baseline(tmp_path, capsys, any_baseline):
    later = faulty_wheel(tmp_path, "2.0")
    assert len(errors(report(capsys, later, *ASKED))) >= 10
    assert errors(report(capsys, later, *ASKED, "--baseline", any_baseline)) == set()


@pytest.mark.parametrize(
    ("changes", "new_errors"),
    [
        ({"imports": ["PyCode_New"]}, {"abi3"}),
        ({"imports": ["PyBuffer_Release"]}, {"abi3"}),  # This one changes only the message's second line.
        ({"imports": ["cuMemcpyBatchAsync"]}, {"driver-too-old"}),
        ({"glibc": "2.38"}, {"symbol-version"}),
        ({"unlisted": "abcdef"}, {"wheel-metadata"}),  # The message names only the first three.
        ({"unlisted": "x"}, {"wheel-metadata"}),
        ({"unlisted": "ab"}, set()),
    ],
)
def test_only_a_fault_that_has_grown_fails(tmp_path, capsys, any_baseline, changes, new_errors):
    later = faulty_wheel(tmp_path, "2.0", **changes)
    assert errors(report(capsys, later, *ASKED, "--baseline", any_baseline)) == new_errors


def test_one_file_at_the_end_of_a_long_list_does_not_excuse_another(tmp_path, capsys, reworded):
    later = faulty_wheel(tmp_path, "2.0", unlisted="abcdz")
    assert errors(report(capsys, later, *ASKED, "--baseline", reworded)) == {"wheel-metadata"}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("before", "after", "ok"),
    [
        (["cu126"], ("cu126",), True),
        ([], ("cu130",), True),
        (["cu126"], ("cu130",), False),
        (["cu126"], (), False),
    ],
)
def test_the_fault_of_one_build_does_not_excuse_another(tmp_path, capsys, before, after, ok):
    path = wheel(tmp_path, "1.0", ("a",))
    found = report(capsys, path, "--gpu", "9.0")
    found["files"][0]["findings"][0]["builds"] = before
    result = wheelforge.check_file(path, gpus="9.0")
    (finding,) = result.findings
    result = replace(result, findings=(replace(finding, builds=after),), builds=("cu126", "cu130"))
    assert Baseline(save(tmp_path / "baseline.json", found)).apply(result).ok == ok


@pytest.mark.parametrize(
    ("code", "message", "fields"),
    [
        (
            "driver-too-old",
            "no build runs on 8.0 with driver 470: it needs driver 525 or later",
            {"facts": ["code"], "driver": 525},
        ),
        (
            "required-missing",
            "cu126: no kernel matches 'gemm*', which is required\nThe project's kernels: k",
            {"facts": ["kernels 'gemm*'"], "builds": ["cu126"]},
        ),
        (
            "bundle-map",
            "the bundle lacks cu128, cu129, which the matrix has\nBuild all of its cells.",
            {"facts": ["missing cu128", "missing cu129"], "builds": []},
        ),
        (
            "module-missing",
            "module fa3 is on, but not in the wheel\nno kernel matches 'flash*'\nFiles with kernels: m/_C.so",
            {"facts": ["module fa3", "kernels 'flash*'"]},
        ),
        (
            "library-missing",
            "it needs libcublas.so.12, which no distribution here supplies\n"
            "The baseline has this finding, so it does not fail.",
            {"facts": ["libcublas.so.12"], "accepted": True},
        ),
        (
            "unreadable",
            "the folder /site/ops was not read: Permission denied\nIt may hold GPU code, so it cannot pass.",
            {"facts": ["folder /site/ops"], "accepted": False},
        ),
        (
            "unreadable",
            "ops.whl: the file is empty\nIt may hold GPU code, so it cannot pass.",
            {"facts": ["refused"]},
        ),
    ],
)
def test_a_finding_without_facts_gets_them_from_its_message(code, message, fields):
    finding = migrated({"code": code, "message": message}, {"builds": ["cu126", "cu130"]})
    assert {name: finding[name] for name in fields} == fields
