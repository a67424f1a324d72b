"""The lock file itself."""

import json

import pytest

from wheelforge.cli import main
from wheelforge.cuda import Toolkit
from wheelforge.platform import Platform
from wheelforge.support.errors import InputError
from wheelforge.support.redaction import redact
from wheelforge.toolchain import conda, specs
from wheelforge.toolchain.lock import CondaEntry, Lock

NEWER = '{"version": 2, "conda": "of another shape"}'


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "matrix.lock"


@pytest.mark.parametrize("command", [["lock"], ["build"], ["build", "--locked"]], ids=" ".join)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_newer_lock_is_refused_and_left_alone(path, monkeypatch, capsys, command, encoding):
    path.write_text(NEWER, encoding)
    path.with_name("matrix.yaml").write_text("cuda: 13.0\npython: 3.12\nsm: [80]\n")
    path.with_name("setup.py").touch()
    monkeypatch.chdir(path.parent)
    monkeypatch.setattr(conda, "solve", lambda *unused: pytest.fail("it began to solve"))
    assert main([*command, "--engine", "local"]) == 2
    assert "format version 2: it needs a newer wheelforge" in capsys.readouterr().err
    assert path.read_text(encoding) == NEWER


@pytest.mark.parametrize("mode", ["extend", "refresh"])
def test_a_newer_lock_that_arrives_during_the_run_is_left_alone(path, mode):
    lock = Lock(path, mode)
    path.write_text(NEWER)
    with pytest.raises(InputError, match="newer wheelforge"):
        lock.conda("key", ["a"], lambda: CondaEntry(requires=[], pins={}))
        lock.save()
    assert path.read_text() == NEWER


@pytest.mark.parametrize(("mode", "is_solved"), [("frozen", False), ("private", True), ("extend", True)])
def test_an_old_lock_gets_the_toolkits_extras_unless_it_is_frozen(path, mode, is_solved):
    compilers = {"requires": [], "pins": {}}
    path.write_text(
        json.dumps({"conda": {"aarch64/compilers-12.9+nccl": compilers, "x86_64/compilers-13.0": compilers}})
    )
    extras = specs.extras(Toolkit(12, 9), Platform.AARCH64)
    solved = CondaEntry(requires=[], pins={"linux-aarch64/cuda-nvml-dev-12.9.1-0.conda": "0" * 64})
    entry = Lock(path, mode).conda(extras.key, extras.specs, lambda: solved)
    assert entry.pins == (solved.pins if is_solved else {})
    saved = [key for key in json.loads(path.read_bytes())["conda"] if "extras" in key]
    assert saved == (["aarch64/extras-12.9"] if mode == "extend" else [])


def test_an_old_lock_asks_the_torch_index_for_every_pin(path):
    entry = {"requires": [], "torch_index": True, "pins": {"filelock==3": [], "torch==2.9.0+cu126": []}}
    path.write_text(json.dumps({"pypi": {"old": entry, "usual": entry | {"torch_index": False}}}))
    lock = Lock(path, "frozen")
    assert lock.pypi("old", [], pytest.fail).from_torch_index == ["filelock", "torch"]
    assert lock.pypi("usual", [], pytest.fail).from_torch_index == []


def test_a_damaged_lock_can_be_written_anew(path):
    path.write_text("<<<<<<< HEAD")
    Lock(path, "refresh").save()
    assert '"version": 1' in path.read_text()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a @ https://h/a.zip?ref=v1&private_token=x#sha256=0f",
            "a @ https://h/a.zip?ref=v1&private_token=***#sha256=0f",
        ),
        (
            "a @ https://h/a.whl?sv=1&sig=a%2Fb= ; os_name == 'posix'",
            "a @ https://h/a.whl?sv=***&sig=*** ; os_name == 'posix'",
        ),
        ("url (https://me:pw@h/a?abcdef==), then", "url (https://***@h/a?***), then"),
        ("cannot resolve a @ https://h/a?t=x, b", "cannot resolve a @ https://h/a?t=***, b"),
        ("Is it https://h/a? x ? y=1 : 2", "Is it https://h/a? x ? y=1 : 2"),
    ],
)
def test_a_secret_in_a_query_is_masked(text, expected):
    assert redact(text) == redact(expected) == expected
