"""`check -r`. The real uv resolves, and the wheels come from a folder or an index of the test."""

import io
import os
import tarfile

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


def test_a_file_that_constraints_include_with_r_holds_requirements(tmp_path):
    write(tmp_path, {"r.txt": "-c c.txt", "c.txt": "six<2\n-r more.txt", "more.txt": "ops"})
    found = RequirementsFiles(IndexSettings())
    found.read(tmp_path / "r.txt")
    assert [[str(line.requirement) for line in each] for each in (found.lines, found.constraints)] == [
        ["ops"],
        ["six<2"],
    ]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("options", "version"),
    [
        ("--all-releases ops", "2.0rc1"),
        ("--all-releases :all:", "2.0rc1"),
        ("--all-releases :all:\n--only-final Ops", "1.0"),
        ("--all-releases ops\n--only-final :all:", "1.0"),
    ],
)
def test_pips_options_for_prereleases(wheels, tmp_path, capsys, options, version):
    for each in ("1.0", "2.0rc1"):
        write_wheel(wheels, "ops", each, files={"k.fatbin": kernels(90)})
    write(tmp_path, {"r.txt": f"--no-index\n-f wheels\n{options}\nops"})
    assert names(report(capsys, "-r", "r.txt")) == [("ops", version, True)]


@pytest.mark.integration
def test_no_require_hashes_frees_only_the_lines_without_one(wheels, tmp_path, capsys):
    wheel = write_wheel(wheels, "ops", "1.0", ["six"], {"k.fatbin": kernels(90)})
    write_wheel(wheels, "six", "1.0")
    for digest, code in ((sha256(wheel), 0), ("0" * 64, 2)):
        write(
            tmp_path,
            {"r.txt": f"--no-index\n-f wheels\n--no-require-hashes\nops==1.0 --hash=sha256:{digest}"},
        )
        assert run(capsys, "-r", "r.txt")[0] == code


def write_sdist(folder, version, files):
    members = {"PKG-INFO": f"Name: old\nVersion: {version}\n", "setup.py": "open('ran', 'w')", **files}
    path = folder / f"old-{version}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(f"old-{version}/{name}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return path


@pytest.mark.integration
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"old.py": ""}, []),
        (
            {"old.py": "", "old.egg-info/requires.txt": "ops\n[docs]\nabsent\n"},
            [("ops", "error", "kernel-missing")],
        ),
        ({"old.py": "", "src/k.cu": ""}, [("old", "error", "unreadable")]),
        ({"pyproject.toml": "# The backend fetches a wheel."}, [("old", "error", "unreadable")]),
    ],
)
def test_a_dependency_that_has_only_an_sdist(wheels, tmp_path, capsys, files, expected):
    write_wheel(wheels, "app", "1.0", ["old<2"])
    write_wheel(wheels, "ops", "1.0", files={"k.fatbin": kernels(80)})
    write_sdist(wheels, "1.0", files)
    write_sdist(wheels, "2.0", {"old.c": ""})
    write(tmp_path, {"r.txt": "--no-index\n-f wheels\napp"})
    assert faults(report(capsys, "-r", "r.txt", "--gpu", "H100")) == expected
    assert not (tmp_path / "ran").exists()


@pytest.mark.integration
def test_an_sdist_is_not_pure_if_the_project_has_platform_wheels(wheels, tmp_path, capsys):
    write_wheel(wheels, "old", "0.9").rename(wheels / "old-0.9-py3-none-win_amd64.whl")
    write_sdist(wheels, "1.0", {"old.py": ""})
    write(tmp_path, {"r.txt": "--no-index\n-f wheels\nold==1.0"})
    assert faults(report(capsys, "-r", "r.txt")) == [("old", "error", "unreadable")]


@pytest.mark.integration
def test_a_pure_sdist_in_a_pylock(wheels, tmp_path, capsys):
    sdist = write_sdist(tmp_path, "1.0", {"old.py": ""})
    lock = f"""
        lock-version = "1.0"
        created-by = "a test"
        [[packages]]
        name = "old"
        version = "1.0"
        sdist = {{path = "{sdist.name}", hashes = {{sha256 = "{sha256(sdist)}"}}}}
    """
    write(tmp_path, {"pylock.toml": lock})
    found = report(capsys, "-r", "pylock.toml", "--gpu", "H100")
    assert (found["ok"], "old 1.0" in found["environment"]["notes"][0]) == (True, True)


@pytest.mark.integration
def test_source_code_is_said_to_be_not_read(wheels, tmp_path, capsys):
    write(tmp_path, {"r.txt": "--no-index\n-e ."})
    (file,) = report(capsys, "-r", "r.txt", "--gpu", "H100")["files"]
    gpu = file["gpus"]["9.0"]
    assert (file["ok"], gpu["verdict"], gpu["advice"].startswith("not read")) == (False, "unknown", True)


@pytest.mark.integration
def test_a_cpu_wheel_and_a_gpu_wheel_with_one_path(wheels, tmp_path, capsys):
    write_wheel(wheels, "rt", "1.0", files={"rt/core.so": library()})
    write_wheel(
        wheels, "rt-fast", "1.0", files={"rt_fast-1.0.data/platlib/rt/core.so": library(code=kernels(90))}
    )
    write(tmp_path, {"r.txt": "--no-index\n-f wheels\nrt\nrt-fast"})
    found = report(capsys, "-r", "r.txt", "--gpu", "H100")
    assert faults(found) == [("rt-fast", "error", "file-conflict")]
    assert "rt-fast 1.0 and rt 1.0 both own" in messages(found)
