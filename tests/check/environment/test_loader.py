"""Ways in which a library fails to load, or loads after all. Where it can, a real import is the oracle."""

import subprocess
import sys

import pytest
from binary_samples import shared_library
from environments import Env, faults, kernels, library, messages, report, write
from wheel_trees import make_tree

from wheelforge.check.loader import system
from wheelforge.wheel.archive import pack

pytestmark = pytest.mark.integration  # gcc links the libraries.

CODE = kernels(90)
OPEN = "import ctypes, os\nhere = os.path.dirname(__file__)\n"
OPEN_OPS = "ctypes.CDLL(here + '/_C.so')\n"
PIP_COPY = "nvidia/nvjitlink/lib/libnvJitLink.so.12"
CORE = {"defines": ("core",)}


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return Env(tmp_path / "env")


def check(capsys, env):
    return report(capsys, "--env", env.prefix, "--gpu", "H100")


def imports(env):
    command = [sys.executable, "-S", "-B", "-c", "import ops"]
    return subprocess.run(command, cwd=env.site, capture_output=True).returncode == 0


def check_wheel(capsys, folder, files, requires=(), gpu="H100", cpu="x86_64"):
    headers = "".join(f"Requires-Dist: {each}\n" for each in requires)
    tree = make_tree(folder / "tree", files, headers=headers, tags=(f"cp312-cp312-manylinux_2_28_{cpu}",))
    return report(capsys, pack(tree, folder, epoch=1_700_000_000), "--gpu", gpu)


def kinds(found):
    return [(severity, code) for _, severity, code in faults(found)]


def jit_link(*defines):
    return library("libnvJitLink.so.12", defines=defines, version="libnvJitLink.so.12")


@pytest.mark.parametrize(
    ("before", "ok"),
    [
        ("", False),
        (f"ctypes.CDLL(here + '/../{PIP_COPY}')\n", True),
        (f"def load():\n    ctypes.CDLL(here + '/../{PIP_COPY}')\nload()\n", True),
        (f"if os.name == 'posix':\n    ctypes.CDLL(here + '/../{PIP_COPY}')\n", True),
        (f"try:\n    pass\nexcept OSError:\n    ctypes.CDLL(here + '/../{PIP_COPY}')\n", False),
        (f"if os.name == 'nt' and here:\n    ctypes.CDLL(here + '/../{PIP_COPY}')\n", False),
        (f"if os.name == 'nt' or here:\n    ctypes.CDLL(here + '/../{PIP_COPY}')\n", True),
        (f"if not os.name.startswith('nt'):\n    pass\nelse:\n    ctypes.CDLL('/{PIP_COPY}')\n", False),
        (f"if __name__ == '__main__':\n    ctypes.CDLL(here + '/../{PIP_COPY}')\n", False),
    ],
    ids=[
        "no preload",
        "preload",
        "in a function",
        "on a condition",
        "as a fallback",
        "on another system",
        "on either condition",
        "in the other branch",
        "as a script",
    ],
)
def test_an_older_copy_on_the_library_path(env, tmp_path, capsys, monkeypatch, before, ok):
    newer = jit_link("old", "new")
    module = library(calls=("new",), links=(newer,), code=CODE, rpath="$ORIGIN/../nvidia/nvjitlink/lib")
    env.install("ops", {"ops/_C.so": module, "ops/__init__.py": OPEN + before + OPEN_OPS})
    env.install("nvidia-nvjitlink-cu12", {PIP_COPY: newer}, "12.8")
    assert faults(check(capsys, env)) == []

    write(tmp_path / "cuda", {"libnvJitLink.so.12": jit_link("old")})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "cuda"))
    found = check(capsys, env)
    assert found["ok"] == imports(env) == ok
    if not ok:
        (error,) = (each for each in found["files"][-1]["findings"] if each["severity"] == "error")
        assert error["code"] == "symbol-missing"
        assert (
            f"{tmp_path}/cuda/libnvJitLink.so.12 wins over libnvJitLink.so.12 of nvidia" in error["message"]
        )
        assert error["message"].endswith("unset LD_LIBRARY_PATH")


@pytest.mark.parametrize(
    ("before", "ok"),
    [
        ("", False),
        ("ctypes.CDLL(here + '/../base/lib/libcore.so')\n", True),
        ("for name in ['core']:\n    ctypes.CDLL(f'{here}/../base/lib/lib{name}.so')\n", True),
        ("import base\n", True),
    ],
    ids=["nothing", "by path", "by a list of names", "by another package"],
)
def test_a_library_off_the_search_path_needs_a_preload(env, capsys, before, ok):
    core = library("libcore.so", **CORE)
    module = library(calls=("core",), links=(core,), code=CODE)
    env.install("ops", {"ops/_C.so": module, "ops/__init__.py": OPEN + before + OPEN_OPS})
    preload = OPEN + "ctypes.CDLL(here + '/lib/libcore.so')" if "import base" in before else ""
    env.install("base", {"base/lib/libcore.so": core, "base/__init__.py": preload})
    found = check(capsys, env)
    assert found["ok"] == imports(env) == ok
    assert ok or "-Wl,-rpath,'$ORIGIN/../base/lib'" in messages(found)


@pytest.mark.parametrize(("mode", "ok"), [("RTLD_LOCAL", False), ("RTLD_GLOBAL", True)])
def test_symbols_of_a_library_that_is_not_linked(env, capsys, mode, ok):
    source = f"{OPEN}ctypes.CDLL(here + '/libcore.so', ctypes.{mode})\n{OPEN_OPS}"
    files = {
        "ops/_C.so": library(calls=("core",), code=CODE),
        "ops/libcore.so": library("libcore.so", **CORE),
    }
    env.install("ops", {**files, "ops/__init__.py": source})
    assert check(capsys, env)["ok"] == imports(env) == ok


def test_a_copy_in_ld_preload_wins(env, capsys, monkeypatch):
    newer = jit_link("old", "new")
    module = library(calls=("new",), links=(newer,), code=CODE, rpath="$ORIGIN")
    files = {
        "ops/_C.so": module,
        "ops/libnvJitLink.so.12": jit_link("old"),
        "ops/__init__.py": OPEN + OPEN_OPS,
    }
    env.install("ops", files)
    env.install("nvidia-nvjitlink-cu12", {PIP_COPY: newer})
    assert f"export LD_PRELOAD={env.site / PIP_COPY}" in messages(check(capsys, env))
    assert not imports(env)
    monkeypatch.setenv("LD_PRELOAD", str(env.site / PIP_COPY))
    assert check(capsys, env)["ok"]
    assert imports(env)


@pytest.mark.parametrize(("glibc", "ok"), [("2.40", True), ("2.41", False)])
def test_a_new_glibc_refuses_an_executable_stack(env, tmp_path, capsys, monkeypatch, glibc, ok):
    write(tmp_path, {"usr/libc.so.6": library("libc.so.6", defines=("f",), version=f"GLIBC_{glibc}")})
    monkeypatch.setattr(system, "LOADER_CACHE", tmp_path / "ld.so.cache")
    monkeypatch.setattr(system, "DEFAULT_FOLDERS", (str(tmp_path / "usr"),))
    env.install("ops", {"ops/_C.so": shared_library(CODE, stack=7)})
    found = check(capsys, env)
    assert (found["ok"], kinds(found)[0][1]) == (ok, "executable-stack")


def test_condas_own_runtime_is_too_old(tmp_path, capsys):
    env = Env(tmp_path / "conda", settings="")
    newer = library("libstdc++.so.6", defines=("f",), version="GLIBCXX_3.4.30")
    older = library("libstdc++.so.6", defines=("f",), version="GLIBCXX_3.4.29")
    write(env.prefix, {"conda-meta/history": "", "lib/libstdc++.so.6": older})
    env.install("ops", {"ops/_C.so": library(calls=("f",), links=(newer,), code=CODE)})
    found = check(capsys, env)
    assert faults(found) == [("ops", "error", "symbol-version")]
    assert "version `GLIBCXX_3.4.30' not found" in messages(found)
    assert f"{env.prefix}/lib/libstdc++.so.6" in messages(found)
    assert "conda install -c conda-forge libstdcxx-ng" in messages(found)


@pytest.mark.parametrize(
    ("source", "severity"),
    [("def later():\n    from . import _ep", "warning"), ("from . import _C, _ep", "error")],
)
@pytest.mark.parametrize("code", [b"", CODE], ids=["binding", "with kernels"])
def test_a_module_that_lacks_an_add_on(env, capsys, source, severity, code):
    kernel_library = library("libkernels.so", code=CODE)
    links = (kernel_library, library("libnccl_ep.so.0"))
    files = {
        "ops/__init__.py": source,
        "ops/libkernels.so": kernel_library,
        "ops/_C.so": library(defines=("PyInit__C",), links=links[:1], rpath="$ORIGIN"),
        "ops/_ep.so": library(defines=("PyInit__ep",), links=links, rpath="$ORIGIN", code=code),
    }
    env.install("ops", files)
    assert faults(check(capsys, env)) == [("ops", severity, "library-missing")]


@pytest.mark.parametrize(("source", "severity"), [("", "warning"), ("import codec", "error")])
def test_a_dependency_that_tries_several_builds(env, capsys, source, severity):
    files = {"codec/__init__.py": ""}
    for number in (4, 5):
        files[f"codec/libcodec{number}.so"] = library(links=(library(f"libvideo.so.{number}"),), code=CODE)
    env.install("codec", files)
    env.install("app", {"app/__init__.py": source, "app/_C.so": library(code=CODE)}, requires=["codec"])
    assert faults(check(capsys, env)) == [("codec", severity, "library-missing")] * 2


def test_a_library_that_is_opened_by_the_name_of_another_version(env, capsys):
    env.install("ops", {"ops/_C.so": shared_library(CODE, imports=["dlopen"], data=b"\0libcublas.so.12\0")})
    env.install("nvidia-cublas", {"nvidia/cu13/lib/libcublas.so.13": library("libcublas.so.13")}, "13.0")
    found = check(capsys, env)
    assert faults(found) == [("ops", "warning", "library-missing")]
    assert "Install nvidia-cublas-cu12" in messages(found)
    env.install("nvidia-cublas-cu12", {"nvidia/cublas/lib/libcublas.so.12": library("libcublas.so.12")})
    assert faults(check(capsys, env)) == []


@pytest.mark.parametrize(
    ("name", "requires", "expected"),
    [
        ("libhelper.so", (), "error"),
        ("libhelper.so", ("torch",), "error"),
        ("libhelper.so", ("numpy",), "warning"),
        ("libhelper.so", ("helper-cu12",), None),
        ("libops_core.so.1", ("numpy",), "error"),
        ("libgomp-a34b3233.so.1", (), "error"),
        ("/build/libcore.so", (), "error"),
        ("libmpi.so.40", (), None),
        ("libc10.so", (), None),
        ("libcublas.so.12", (), None),
    ],
)
def test_a_wheel_lacks_what_nothing_else_could_supply(tmp_path, capsys, name, requires, expected):
    module = library(links=(library(name),), code=CODE, rpath="$ORIGIN")
    found = check_wheel(capsys, tmp_path, {"ops/__init__.py": "", "ops/_C.so": module}, requires)
    assert kinds(found) == ([(expected, "library-missing")] if expected else [])


@pytest.mark.parametrize(
    ("rpath", "source", "ok"),
    [
        (None, "", False),
        ("$ORIGIN/lib", "", True),
        (None, OPEN + "ctypes.CDLL(here + '/lib/libcore.so')", True),
    ],
)
def test_a_wheel_must_reach_its_own_library(tmp_path, capsys, rpath, source, ok):
    core = library("libcore.so", **CORE)
    module = library(defines=("PyInit__C",), links=(core,), code=CODE, rpath=rpath)
    files = {"ops/__init__.py": source, "ops/_C.so": module, "ops/lib/libcore.so": core}
    assert kinds(check_wheel(capsys, tmp_path, files)) == ([] if ok else [("error", "library-missing")])


@pytest.mark.parametrize(
    ("symbol", "ok"), [("_Z6launchN2at6TensorE", False), ("_ZN3c105checkEi", True), ("sin", True)]
)
def test_a_wheel_whose_build_left_out_a_source(tmp_path, capsys, symbol, ok):
    module = library(defines=("PyInit__C",), calls=(symbol,), links=(library("libc10.so"),), code=CODE)
    found = check_wheel(capsys, tmp_path, {"ops/__init__.py": "", "ops/_C.so": module}, ["torch"])
    assert kinds(found) == ([] if ok else [("error", "symbol-missing")])


def test_the_old_name_of_a_renamed_library_is_not_opened(tmp_path, capsys):
    renamed = "libcudart-09529672.so.12.6.77"
    module = shared_library(CODE, imports=["dlopen"], needed=[renamed], data=b"\0libcudart.so.12\0")
    assert faults(check_wheel(capsys, tmp_path, {"ops/_C.so": module})) == []


@pytest.mark.parametrize(
    ("alignment", "gpu", "ok"), [(2**12, "GH200", False), (2**16, "GH200", True), (2**12, "H100", True)]
)
def test_an_arm_library_for_small_pages(tmp_path, capsys, alignment, gpu, ok):
    module = bytearray(shared_library(CODE, machine=183))
    module[112:120] = alignment.to_bytes(8, "little")  # p_align of the first segment.
    found = check_wheel(capsys, tmp_path, {"ops/_C.so": bytes(module)}, gpu=gpu, cpu="aarch64")
    assert kinds(found) == ([] if ok else [("error", "gpu-cpu")])
