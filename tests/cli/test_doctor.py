"""doctor on a machine without Docker, whose channel and index are served from a folder."""

import functools
import json
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

FAKE_DRIVER = Path(__file__).parents[1] / "wheel" / "fake_libcuda.c"
PIP = "pip-1.0-py3-none-any.whl"
SERVED = {
    "channel/noarch/repodata.json": "{}",
    "simple/pip/index.html": f'<a href="{PIP}#sha256={"0" * 64}" data-core-metadata="true">{PIP}</a>',
    f"simple/pip/{PIP}.metadata": "Metadata-Version: 2.1\nName: pip\nVersion: 1.0\n",
}


@pytest.fixture
def doctor(tmp_path):
    for name, text in SERVED.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def run(*arguments, below="", **variables):
        address = f"http://user:hunter2@127.0.0.1:{server.server_port}{below}"
        env = {
            "PATH": str(tmp_path),
            "WHEELFORGE_CACHE": str(tmp_path / "cache"),
            "WHEELFORGE_CONDA_CHANNEL": f"{address}/channel",
            "UV_DEFAULT_INDEX": f"{address}/simple",
            "UV_NO_CONFIG": "1",
        }
        command = [sys.executable, "-m", "wheelforge", "doctor", *arguments]
        done = subprocess.run(command, env=env | variables, capture_output=True, text=True)
        assert done.stderr == "" and "hunter2" not in done.stdout
        return done

    yield run
    server.shutdown()
    server.server_close()


def test_a_machine_that_can_build(doctor, tmp_path):
    subprocess.run(["cc", "-shared", "-fPIC", FAKE_DRIVER, "-o", tmp_path / "libcuda.so.1"], check=True)
    done = doctor("--json", LD_LIBRARY_PATH=str(tmp_path), FAKE_GPUS="90")
    report = json.loads(done.stdout)
    topics = {each["topic"]: each for each in report["topics"]}
    assert (done.returncode, report["ok"]) == (0, True), report
    assert list(topics) == ["platform", "engine", "resources", "cache", "disk", "gpu", "conda-forge", "index"]
    assert topics["engine"]["status"] == "note"
    assert "Fake 90 (9.0)" in topics["gpu"]["message"] and "CUDA 12.9" in topics["gpu"]["message"]


def problems(done):
    assert done.returncode == 3
    return [line.split()[1] for line in done.stdout.splitlines() if line.startswith("problem")]


def test_sources_that_do_not_answer(doctor):
    assert problems(doctor(below="/gone")) == ["conda-forge", "index"]


def test_a_cache_that_cannot_be_written(doctor, tmp_path):
    (tmp_path / "file").touch()
    assert "cache" in problems(doctor(WHEELFORGE_CACHE=str(tmp_path / "file" / "cache")))
