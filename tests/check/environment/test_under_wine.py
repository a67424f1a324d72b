"""wheelforge in conda-forge's Python for Windows, under wine, and its DLL search against wine's loader.

WHEELFORGE_TEST_WINE may name a folder in which that Python and wine's prefix are kept between runs.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv
from binary_samples import cubin, entry, fatbin, windows_library, zipped
from environments import faults, write
from servers import serve, write_wheel
from windows_samples import SEARCHES, WindowsEnv, dll, module, ops

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parents[3]
LOAD = """import ctypes, sys
sys.path.insert(0, sys.argv[1])
import ops
try:
    ctypes.WinDLL(sys.argv[1] + r"\\ops\\_C.pyd")  # With a path, it searches as an import does.
except OSError:
    sys.exit(7)
"""


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    def __init__(self, folder):
        self.python = folder / "py/python.exe"
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "PYTHONPATH": on_drive(PROJECT / "src"),
            "PYTHONPYCACHEPREFIX": on_drive(folder / "pyc"),
        }

    def run(self, *words, **variables):
        command = [
            "wine",
            self.python,
            *(on_drive(each) if isinstance(each, Path) else each for each in words),
        ]
        # Python under wine takes only pipes as its streams.
        done = subprocess.run(
            command, env=self.variables | variables, input=b"", capture_output=True, timeout=300
        )
        return done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace")

    def report(self, *words, **variables):
        code, out, err = self.run("-m", "wheelforge", *words, "--json", **variables)
        assert code in (0, 1) and out, err
        return json.loads(out)


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    for program in ("wine", "wineserver", "micromamba"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    folder = Path(os.environ.get("WHEELFORGE_TEST_WINE") or tmp_path_factory.mktemp("wine"))
    found = Wine(folder)
    prefix = found.python.parent
    if not found.python.exists():
        options = ["--platform=win-64", "--override-channels", "--channel=conda-forge", "--yes", "--quiet"]
        subprocess.run(["micromamba", "create", f"--prefix={prefix}", *options, "python=3.12"], check=True)
    # Each dependency must have a wheel for Windows.
    options = ["--python-platform=x86_64-pc-windows-msvc", "--python-version=3.12", "--no-build", "--quiet"]
    options += [f"--python={sys.executable}", f"--target={prefix / 'Lib/site-packages'}"]
    subprocess.run(
        [uv.find_uv_bin(), "pip", "install", *options, "-r", PROJECT / "pyproject.toml"], check=True
    )
    # `platform` asks WMI, which crashes wine 8. Without this module it uses older calls.
    write(prefix, {"Lib/site-packages/no_wmi.pth": "import sys; sys.modules['_wmi'] = None"})
    # Rust's libraries take their random numbers from a DLL that wine 8 lacks.
    forwarder = windows_library(exports=["ProcessPrng=advapi32.SystemFunction036"])
    write(folder, {"prefix/drive_c/windows/system32/bcryptprimitives.dll": forwarder})
    subprocess.run(
        ["wineserver", "--persistent=60"], env=found.variables, stdin=subprocess.DEVNULL, check=False
    )
    # wine's services inherit the streams of the first program, and would hold its pipes open.
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run(["wine", "wineboot"], env=found.variables, check=False, **quiet)
    yield found
    subprocess.run(["wineserver", "--kill"], env=found.variables, check=False)


@pytest.fixture
def wheel(tmp_path):
    """A wheel with both kinds of compression and a nested archive, in a folder that ASCII cannot name."""
    code = fatbin(entry(cubin(sm=80), compression="lz4"), entry(cubin(sm=90), sm=90, compression="zstd"))
    files = ops("cudnn64_9.dll", code=code, others={"ops/data.zip": zipped({"a.txt": b""})})
    path = write_wheel(tmp_path / "my räder 轮", "ops", "1.0", files=files)
    return path.rename(path.with_name("ops-1.0-py3-none-win_amd64.whl"))


@pytest.mark.parametrize("case", SEARCHES)
def test_the_expected_answer_is_the_loaders(wine, tmp_path, case):
    own, other, loads = SEARCHES[case]
    write(tmp_path, own | other)
    code, _, err = wine.run("-S", "-c", LOAD, tmp_path)
    assert code == (0 if loads else 7), err


def test_the_loader_does_not_search_path(wine, tmp_path):
    write(tmp_path, ops("core.dll", others={"bin/core.dll": dll()}))
    assert wine.run("-S", "-c", LOAD, tmp_path, WINEPATH=on_drive(tmp_path / "bin"))[0] == 7


def test_check_inspect_and_diff_of_a_wheel(wine, wheel):
    code, out, err = wine.run("-m", "wheelforge", "check", wheel, "--gpu", "7.5,9.0")
    assert (code, err) == (1, "")
    assert "native" in out and "cudnn64_9.dll" in out
    code, out, err = wine.run("-m", "wheelforge", "inspect", wheel.parent, "--format", "html")
    assert (code, err, "ops/_C.pyd" in out) == (0, "", True)
    assert wine.report("diff", wheel, wheel)["ok"]


def test_a_requirement_and_a_requirements_file(wine, wheel, tmp_path):
    write(tmp_path, {"r.txt": "ops==1.0\r\nnccl; sys_platform == 'linux'\r\n".encode("utf-16")})
    with serve(tmp_path / "index") as server:
        write(tmp_path, {f"index/ops/{wheel.name}": wheel.read_bytes()})
        variables = {"PIP_INDEX_URL": server.url, "WHEELFORGE_CACHE": on_drive(tmp_path / "cache")}
        alone = wine.report("check", "ops==1.0", **variables)
        together = wine.report("check", "-r", tmp_path / "r.txt", **variables)
    assert (None, "warning", "library-missing") in faults(alone)
    assert faults(together) == [("ops", "error", "library-missing")]


def test_worker_processes_give_the_same_answer(wine, tmp_path):
    code = b"".join(fatbin(entry(cubin([f"k{number}"]) + bytes(2**15))) for number in range(2500))
    WindowsEnv(tmp_path / "venv").install("ops", {"ops/large.dll": windows_library(code)})
    cache = on_drive(tmp_path / "cache")
    words = ("-m", "wheelforge", "-v", "check", "--env", tmp_path / "venv", "--json")
    status, together, log = wine.run(*words, WHEELFORGE_READERS="2", WHEELFORGE_CACHE=cache)
    assert (status, "import serve" in log) == (0, True), log
    assert wine.run(*words, WHEELFORGE_READERS="1", WHEELFORGE_CACHE=cache + "2")[1] == together


def test_a_virtual_environment(wine, tmp_path):
    env = WindowsEnv(tmp_path / "my venv")
    env.install("ops", ops("cudnn64_9.dll"))
    for _ in range(2):  # The second answer may come from the cache.
        found = wine.report("check", "--env", env.prefix / "Scripts/python.exe")
        assert faults(found) == [("ops", "error", "library-missing")]
    write(env.site, {"ops/_C.pyd": module("kernel32.dll")})
    assert faults(wine.report("check", "--env", env.prefix)) == []


def test_a_conda_environment(wine, tmp_path):
    env = WindowsEnv(tmp_path, settings=None)
    files = {
        "Library/bin/cudnn64_9.dll": dll(),
        "lib/site-packages/ops/_C.pyd": module("cudnn64_9.dll", "a.dll"),
    }
    record = json.dumps({"name": "ops", "version": "1.0", "files": list(files)})
    write(env.prefix, {name.replace("lib/", "Lib/"): content for name, content in files.items()})
    write(env.prefix, {"conda-meta/ops-1.0-0.json": record})
    [file] = wine.report("check", "--env", env.prefix)["files"]
    assert [(each["binary"], each["facts"]) for each in file["findings"]] == [("ops/_C.pyd", ["a.dll"])]


@pytest.mark.parametrize(
    ("words", "said"),
    [(["build"], "needs Linux"), (["check", "x.whl", "--gpu", "local"], "nvcuda.dll")],
)
def test_what_cannot_work_says_why(wine, words, said):
    code, _, err = wine.run("-m", "wheelforge", *words)
    assert (code, said in err) == (3, True), err
