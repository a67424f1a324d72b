"""The cache may lie among the user's own files, under any name."""

import json
import sys

import pytest
from projects import MODULE, cache_with_downloads

from wheelforge.build.cache import SECTIONS
from wheelforge.build.runs import new_run
from wheelforge.cli import main
from wheelforge.support.folders import cache_folder
from wheelforge.toolchain.pypi import create_venv

OWN = [
    f"compiler/ab/{'ab' * 32}",
    "compiler/ab/tmpx1_y2z3w.part",
    f"finished/{'c' * 32}/a-1.0-py3-none-any.whl",
    f"hashes/{'d' * 32}.json",
    f"inventories/{'d' * 32}",
    f"profiles/{'e' * 32}.json",
    "logs/20260301-120000-0123456789ab/cu130-default-cp312.log",
    f"downloads/{'f' * 16}/a-1.0-py3-none-any.whl",
    f"environments/{'1' * 16}/bin/python",
    f"environments/git-mirror-{'2' * 16}/HEAD",
    "packages/zlib-1.3-h0_1/info/index.json",
    "wheels/archive-v0/x/a.py",
    f"repodata/{'3' * 16}/noarch/repodata.json",
    "runs/0123456789ab/source/setup.py",
]
MARKS = [
    f"environments/{'1' * 16}.lock",
    f"environments/git-mirror-{'2' * 16}.lock",
    "packages/zlib-1.3-h0_1.lock",
    "wheels/CACHEDIR.TAG",
    "runs/0123456789ab.lock",
]
USERS = [
    "runs/ba9876543210/weights.pt",
    "runs/first.lock",
    "logs/20260301-120000/train.log",
    "compiler/ab/main.c",
    "downloads/tmp_results/a.csv",
    f"environments/{'4' * 16}/env.yaml",
    "packages/my-own-lib/setup.py",
    "packages/my-own-lib.lock",
    "wheels/release-v1/a-1.0-py3-none-any.whl",
]
for part in sorted({name.partition("/")[0] for name in OWN}):
    USERS += [f"{part}/notes.json", f"{part}/first/result.txt"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "work"))
    return cache_folder()


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def intact(folder, names):
    return [name for name in names if (folder / name).exists() and (folder / name).read_text() == "x"]


def test_a_run_clears_only_dead_runs(folder):
    write(folder, [*OWN, *MARKS, *USERS])
    with new_run():
        assert not (folder / "runs/0123456789ab").exists()
    assert intact(folder, USERS) == USERS


def test_pruning_counts_and_removes_only_its_own(folder, capsys):
    write(folder, [*OWN, *MARKS, *USERS])
    assert main(["cache", "prune", "--max-size", "0", "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["parts"].values()) == {0}
    assert intact(folder, [*OWN, *USERS]) == USERS


@pytest.mark.integration
def test_uv_stays_out_of_the_users_wheels(folder):
    """Its .gitignore would hide them from git."""
    write(folder, ["wheels/a-1.0-py3-none-any.whl"])
    create_venv(folder / "venv", sys.executable)
    assert [path.name for path in (folder / "wheels").iterdir()] == ["a-1.0-py3-none-any.whl"]


@pytest.mark.toolchain
def test_a_cache_with_a_space_gives_the_same_wheel(tiny, tmp_path, monkeypatch):
    tiny.write("module.cpp", MODULE + "const char* file = __FILE__;\n")
    tiny.setup(before='subprocess.check_call("cd $PWD && $CC --version && ls $CUDA_HOME", shell=True)')
    tiny.build("-o", tmp_path / "usual").passed()
    tiny.cache = cache_with_downloads(tmp_path / "my cache")
    (tiny.cache / "environments").unlink()
    tiny.build().passed()
    (wheel,) = tiny.wheels
    assert wheel.read_bytes() == (tmp_path / "usual" / wheel.name).read_bytes()
    assert tiny.build().passed().cell["stale"] is None

    # Pruning knows all that a real build has left.
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tiny.cache))
    for part, pattern in {"compiler": "*/*", "environments": "*", "finished": "*", "logs": "*"}.items():
        left = {path for path in (cache_folder() / part).glob(pattern) if path.suffix != ".lock"}
        assert set(SECTIONS[part]()) == left != set()
