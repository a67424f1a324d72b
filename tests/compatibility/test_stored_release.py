"""A matrix, lock, manifest, index and split wheel that one run of 0.1 made, used together."""

import json
from pathlib import Path

import pytest
from released import WHEEL, recorded, restore_release

from wheelforge.cli import main


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    restore_release(tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")


def verify(capsys):
    code = main(["verify", "wheelhouse", "--json"])
    problems = json.loads(capsys.readouterr().out)["problems"]
    return code, [problem["code"] for problem in problems]


def replace_in(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_it_verifies(capsys):
    assert verify(capsys) == (0, [])


def test_a_digest_that_covered_the_limits_is_stale(capsys):
    manifest = Path(f"wheelhouse/{WHEEL}.manifest.json")
    as_stored = json.loads(manifest.read_bytes()) | {"settings": recorded("manifest.json")["settings"]}
    manifest.write_text(json.dumps(as_stored))
    assert verify(capsys) == (1, ["stale"])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("kernels.cu", "/= 2", "/= 3"),
        ("matrix.yaml", "layout: split", "layout: split\nnvcc-flags: [-O0]"),
        ("matrix.lock", "/cuda-nvcc-13.0.", "/cuda-nvcc-13.0.1"),
    ],
)
def test_a_change_makes_it_stale(name, old, new, capsys):
    replace_in(name, old, new)
    assert verify(capsys) == (1, ["stale"])


def test_the_split_wheel_is_judged_by_its_own_map(capsys):
    assert main(["check", f"wheelhouse/{WHEEL}", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["files"]
    assert result["gpus"]["8.0"]["targets"] == ["sm_80"]
    assert result["gpus"]["9.0"]["targets"] == ["sm_90"]


def test_the_index_takes_the_same_wheel_again_and_keeps_its_listing(capsys):
    (before,) = json.loads(Path("../site/wheelforge-index.json").read_bytes())["wheels"]
    assert main(["index", "wheelhouse", "-o", "../site", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["added"] == []
    (after,) = json.loads(Path("../site/wheelforge-index.json").read_bytes())["wheels"]
    assert after.items() >= before.items()
