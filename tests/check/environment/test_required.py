"""`check -r`. The real uv resolves, and the wheels come from a folder or an index of the test."""

import os

import pytest
from environments import faults, kernels, library, messages, report, run, write
from servers import serve, sha256, write_wheel

from wheelforge.indexes.requirements_file import RequirementsFiles
from wheelforge.indexes.settings import IndexSettings
from wheelforge.support.errors import InputError


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "wheels"


def names(found):
    return [(file["name"], file["version"], file["ok"]) for file in found["files"]]


def test_a_file_as_people_write_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "abc")
    text = (
        "# pinned \\\r\n-i https://${TOKEN}@example.org/simple\r\n-r more/base.txt\r\n\r\n"
        "Torch[opt]\t==2.11 ; python_version >= '3.9' \\\r\n"
        "    --hash=sha256:aa \\\r\n    --hash sha256:bb  # why\r\n"
        "-e .\r\ngit+https://example.org/x.git@v1#egg=x\r\ny @ https://example.org/y.tar.gz\r\n./z-1-py3-none-any.whl[a]"
    )
    write(
        tmp_path,
        {"r.txt": text.encode("utf-16"), "more/base.txt": "\ufeff-c c.txt\nsix", "more/c.txt": "six<2"},
    )
    found = RequirementsFiles(IndexSettings())
    found.read(tmp_path / "r.txt")
    assert [(line.requirement.name, line.hashes) for line in found.lines] == [
        ("six", ()),
        ("Torch", ("sha256:aa", "sha256:bb")),
        ("z", ()),
    ]
    assert [str(line.requirement) for line in found.constraints] == ["six<2"]
    assert [source.name for source in found.sources] == [".", "x", "y"]
    assert [index.url for index in found.settings.indexes] == ["https://abc@example.org/simple"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\ntorch=2.11", "r.txt:2: 'torch=2.11' is not"),
        ("--fast", "r.txt:1: unrec"),
        ("-r r.txt", "includes itself"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, said):
    write(tmp_path, {"r.txt": text})
    with pytest.raises(InputError, match=said):
        RequirementsFiles(IndexSettings()).read(tmp_path / "r.txt")


@pytest.mark.integration
def test_dependencies_are_those_of_the_platform_and_nothing_is_built(wheels, tmp_path, capsys):
    c10 = library("libc10.so", defines=("_ZN3c101fEv",))
    module = library(calls=("_ZN3c101fEv",), links=(c10,), code=kernels(90))
    needs = ["torch", "arm-ops; platform_machine == 'aarch64' and python_version == '3.13'"]
    write_wheel(wheels, "ops", "1.0", needs, {"ops/_C.so": module})
    write_wheel(tmp_path / "my wheels", "torch", "2.0", files={"torch/lib/libc10.so": library("libc10.so")})
    write_wheel(wheels, "arm-ops", "1.0", files={"k.fatbin": kernels(90)})
    write(tmp_path, {"setup.py": "open('ran', 'w')", "wheels/slow-1.0.tar.gz": ""})
    write(
        tmp_path,
        {"r.txt": "--no-index\n-f wheels\nops\n./my wheels/torch-2.0-py3-none-any.whl\nslow\n-e .\n"},
    )
    found = report(capsys, "-r", "r.txt", "--gpu", "9.0", "--platform", "arm64", "--python-version", "3.13")
    assert names(found) == [
        (".", "", False),
        ("arm-ops", "1.0", True),
        ("ops", "1.0", False),
        ("slow", "", False),
    ]
    assert [code for _, _, code in faults(found)] == ["unreadable", "symbol-missing", "unreadable"]
    assert "no wheel for Linux aarch64 and Python 3.13" in messages(found)
    assert not (tmp_path / "ran").exists()


@pytest.mark.integration
def test_hashes_and_the_index_of_pips_configuration(wheels, tmp_path, capsys, monkeypatch):
    with serve(tmp_path / "index") as server:
        wheel = write_wheel(tmp_path / "index/ops", "ops", "1.0", files={"k.fatbin": kernels(90)})
        server.login = "me:s3cret"
        monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("//", "//me:s3cret@"))
        write(tmp_path, {"r.txt": f"ops==1.0 --hash=sha256:{sha256(wheel)}"})
        assert names(report(capsys, "-r", "r.txt")) == [("ops", "1.0", True)]
        write(tmp_path, {"r.txt": f"ops==1.0 --hash=sha256:{'0' * 64}"})
        code, _, err = run(capsys, "-r", "r.txt")
    assert (code, "its hash is none of those" in err, "s3cret" in err) == (2, True, False)


@pytest.mark.integration
def test_a_pylock(wheels, tmp_path, capsys):
    wheel = write_wheel(wheels, "ops", "1.0", files={"k.fatbin": kernels(80)})
    lock = f"""
        lock-version = "1.0"
        created-by = "a test"
        [[packages]]
        name = "ops"
        wheels = [{{path = "../wheels/{wheel.name}", hashes = {{sha256 = "{sha256(wheel)}"}}}}]
        [[packages]]
        name = "other"
        marker = "sys_platform == 'win32'"
        directory = {{path = "."}}
    """
    write(tmp_path, {"locks/pylock.toml": lock})
    found = report(capsys, "-r", "locks/pylock.toml", "--gpu", "H100", "--platform", "x86_64")
    assert faults(found) == [("ops", "error", "kernel-missing")]
    write_wheel(wheels, "ops", "1.0", files={"k.fatbin": kernels(90)})
    assert run(capsys, "-r", "locks/pylock.toml", "--platform", "x86_64")[0] == 2
