"""Finished cells are not built again, and stale ones are."""

import json
import os
import socket
import subprocess

import pytest
from projects import KERNEL, MATRIX, cache_with_downloads, member

from wheelforge.build.cache import keep_within
from wheelforge.build.runs import new_run
from wheelforge.toolchain.conda import unlocked_environment

pytestmark = pytest.mark.toolchain


def test_a_cell_is_built_again_only_for_a_reason(tiny):
    assert tiny.build().passed().cell["stale"] == "not built yet"
    (wheel,) = tiny.wheels
    first = wheel.read_bytes()
    assert tiny.build().passed().cell["status"] == "reused"

    wheel.write_bytes(first[:-1])
    assert "damaged" in tiny.build().passed().err
    assert wheel.read_bytes() == first

    tiny.write("tiny/new.py", "")
    cell = tiny.build().passed().cell
    assert (cell["stale"], cell["compiler_steps"]["compiled"]) == ("the source changed", 0)

    library = member(wheel, ".so")
    tiny.write("k.cu", KERNEL.replace("41", "42"))
    tiny.write("matrix.yaml", MATRIX + "env: {A: b}\n")
    assert tiny.build().passed().cell["stale"] == "the source and the matrix's settings changed"
    assert member(wheel, ".so") != library

    tiny.write("k.cu", "broken")
    run = tiny.build()
    assert (run.code, list(tiny.wheelhouse.iterdir())) == (4, [])
    assert "out of date" in run.err


def test_the_cache_is_shown_and_kept_within_its_limit(tiny, tmp_path):
    def entry(name, age):
        path = tmp_path / "small" / "compiler" / "aa" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 1000)
        os.utime(path, (age, age))
        return path

    old, new = entry("a" * 64, 1), entry("aa" + "b" * 62, 2)
    small = {"WHEELFORGE_CACHE": str(tmp_path / "small")}
    assert json.loads(tiny.run("cache", "--json", **small).passed().out)["parts"]["compiler"] == 2000
    tiny.run("cache", "prune", WHEELFORGE_CACHE_LIMIT="1500 B", **small).passed()
    assert (old.exists(), new.exists()) == (False, True)


@pytest.fixture
def redis(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = unlocked_environment(["redis-server"]) / "bin" / "redis-server"
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept" in line for line in server.stdout)
        yield server, {"SCCACHE_REDIS_ENDPOINT": f"tcp://127.0.0.1:{port}"}
        server.terminate()


def test_two_cache_folders_share_device_code_through_redis(tiny, tmp_path, redis):
    server, remote = redis
    tiny.setup(top="nvcc_flags += ['--threads', '2']")  # sccache as nvcc's launcher fails on this.
    first = tiny.build(**remote).passed().cell["compiler_steps"]
    tiny.cache = cache_with_downloads(tmp_path / "other machine")
    second = tiny.build("-o", tmp_path / "elsewhere", **remote).passed().cell["compiler_steps"]
    assert first["reused"] == 0
    assert second == {"reused": first["compiled"], "compiled": 0}
    assert (tmp_path / "elsewhere" / tiny.wheels[0].name).read_bytes() == tiny.wheels[0].read_bytes()

    server.terminate()
    server.wait()
    tiny.write("tiny/new.py", "")
    assert "goes without the remote cache" in tiny.build(**remote).passed().err


def test_pruning_after_a_build_gives_way_to_another_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path))
    entry = tmp_path / "compiler" / "aa" / ("a" * 64)
    entry.parent.mkdir(parents=True)
    entry.write_text("some bytes")
    with new_run():
        keep_within(1)
        assert entry.exists()
    keep_within(1)
    assert not entry.exists()
