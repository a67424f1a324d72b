"""Inputs on the command line. Requirements come from an index that the test serves."""

import base64
import functools
import http.server
import json
import os
import socket
import threading

import pytest
import toolkit
from binary_samples import cubin, zipped
from servers import write_wheel

from wheelforge.cuda import Toolkit
from wheelforge.indexes.fetch import resolve_inputs
from wheelforge.indexes.wanted import WantedWheels
from wheelforge.support import process
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.toolchain.cuobjdump import find_cuobjdump

pytestmark = pytest.mark.integration

PASSWORD = "s3cret-word"
WHEELS = [
    "demo-1.0-py3-none-any.whl",
    "demo-2.0+cu118-cp37-cp37m-manylinux1_x86_64.whl",
    "demo-2.0+cu118-cp36-cp36m-manylinux1_x86_64.whl",
    "demo-2.0+cu118-cp38-cp38-macosx_11_0_arm64.whl",
    "demo-3.0-py3-none-win_amd64.whl",
]


def wheel(name):
    version = name.split("-")[1]
    return zipped(
        {
            f"demo-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n",
            f"demo-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\n",
        }
    )


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Named in a pip.conf, with a password. Yields the paths that were asked for."""
    (tmp_path / "simple" / "demo").mkdir(parents=True)
    for name in WHEELS:
        (tmp_path / "simple" / "demo" / name).write_bytes(wheel(name))
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if (
                self.headers["Authorization"]
                == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
            ):
                super().do_GET()
            else:
                self.send_error(403)

        def log_message(self, *unused):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    address = f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}/simple"
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {address}\nextra-index-url =\nretries = 0\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    yield asked
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("word", "expected"),
    [("Demo[extra] == 1.0", WHEELS[0]), ("demo==2.0", WHEELS[1]), ("demo>=3", WHEELS[4])],
)
def test_a_requirement_for_any_python_or_platform(index, tmp_path, word, expected):
    [path] = resolve_inputs([word])
    assert path.read_bytes() == (tmp_path / "simple" / "demo" / expected).read_bytes()
    assert (path.name, path.is_relative_to(tmp_path / "cache")) == (expected, True)


@pytest.mark.parametrize("word", ["demo==9", "absent==1"])
def test_a_release_that_the_index_lacks(index, word):
    with pytest.raises(InputError, match="no wheel that matches"):
        resolve_inputs([word])


@pytest.mark.parametrize("word", ["demo", "demo.whl", "dist/demo==1.0", "libk.so.1", "", "*.whl", "x" * 300])
def test_a_mistyped_name_never_reaches_the_index(index, word):
    with pytest.raises(InputError, match="no such file or folder"):
        resolve_inputs(["demo==1.0", word])
    assert index == []


def test_an_index_that_refuses_or_is_down(index, tmp_path):
    config = (tmp_path / "pip.conf").read_text()
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        down = f"[global]\nretries = 0\nindex-url = http://me:{PASSWORD}@127.0.0.1:{unlistening.getsockname()[1]}\n"
        for text, cause in ((config.replace(PASSWORD, PASSWORD + "2"), "403"), (down, "refused")):
            (tmp_path / "pip.conf").write_text(text)
            with pytest.raises(UnavailableError, match=cause) as raised:
                resolve_inputs(["demo==1.0"])
            assert PASSWORD not in str(raised.value)


@pytest.mark.parametrize("form", ["html", "json"])
@pytest.mark.parametrize(
    ("word", "version"),
    [("demo>=1", "2"), ("demo==3.*", None), ("demo==3", "3"), ("demo>=4a1", "4a1")],
)
def test_yanked_files_prereleases_and_requires_python(usual_index, form, word, version):
    """Nothing is installed, so requires-python rules nothing out."""
    files = []
    for each in ("1", "2", "3", "4a1"):
        name = write_wheel(usual_index.folder / "demo", "demo", each).name
        files.append(
            {"filename": name, "url": name, "hashes": {}, "requires-python": ">=4", "yanked": each == "3"}
        )
    if form == "json":
        page = {"meta": {"api-version": "1.0"}, "name": "demo", "files": files}
        (usual_index.folder / "demo" / "page.json").write_text(json.dumps(page))
        usual_index.faults["demo/"] = [(302, {"Location": "page.json"})]
    else:
        links = [
            f'<a href="{file["url"]}" data-requires-python="&gt;=4" {"data-yanked" * file["yanked"]}>link</a>'
            for file in files
        ]
        (usual_index.folder / "demo" / "index.html").write_text("".join(links))
    if version:
        assert [path.name for path in resolve_inputs([word])] == [f"demo-{version}-py3-none-any.whl"]
    else:
        with pytest.raises(InputError, match="no wheel that matches"):
            resolve_inputs([word])


def test_a_folder(tmp_path):
    (tmp_path / "deep").mkdir()
    for name, data in {"a.whl": b"", "deep/k.bin": cubin(), "notes.so": b"text", "w.npz": zipped({})}.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "link.bin").symlink_to("deep/k.bin")
    (tmp_path / "deep" / "loop").symlink_to("..")
    assert resolve_inputs([str(tmp_path), str(tmp_path / "a.whl")]) == [
        tmp_path / "a.whl",
        tmp_path / "deep/k.bin",
    ]


def test_a_folder_with_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match="no wheel or binary"):
        resolve_inputs([str(tmp_path)])


@pytest.mark.toolchain
def test_cuobjdump_is_taken_from_the_path_only_if_it_fits(monkeypatch):
    installed = toolkit.tool("13.0", "cuobjdump")
    monkeypatch.setenv("PATH", str(installed.parent))
    assert find_cuobjdump(Toolkit(13, 0)) == installed
    assert "release 12.9" in process.capture([find_cuobjdump(Toolkit(11, 8)), "--version"], env={}).stdout


@pytest.mark.parametrize(
    ("platform", "python", "expected"),
    [("amd64", "3.6", WHEELS[2]), (None, "cp36", WHEELS[2]), ("x86_64", None, WHEELS[1])],
)
def test_a_platform_or_python_picks_the_wheel(index, platform, python, expected):
    [path] = resolve_inputs(["demo==2.0"], WantedWheels.parse(platform, python))
    assert path.name == expected


@pytest.mark.parametrize(("platform", "python"), [("aarch64", None), (None, "3.12")])
def test_no_other_wheel_stands_in_for_the_one_that_was_named(index, platform, python):
    with pytest.raises(InputError, match=f"for .*{platform or python}: .* no wheel that matches"):
        resolve_inputs(["demo==2.0"], WantedWheels.parse(platform, python))
