"""`library-missing` and `symbol-missing`."""

import struct
import subprocess
import sys

import pytest
from environments import Env, faults, kernels, library, messages, report, write

from wheelforge.check.environment import links
from wheelforge.check.loader import system

pytestmark = pytest.mark.integration  # gcc links the libraries.

CHECK_INT = "_ZN3c104cuda5checkEi"
CHECK_UNSIGNED = "_ZN3c104cuda5checkEj"
FAIL_OLD_ABI = "_ZN3c106detail4failEPKcRKSs"
FAIL_CXX11 = "_ZN3c106detail4failEPKcRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
CODE = kernels(90)


@pytest.fixture
def env(tmp_path, monkeypatch):
    """On a machine with nothing but a C library, whatever this one has."""
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    write(tmp_path, {"usr/libc.so.6": library("libc.so.6")})
    monkeypatch.setattr(system, "LOADER_CACHE", tmp_path / "ld.so.cache")
    monkeypatch.setattr(system, "DEFAULT_FOLDERS", (str(tmp_path / "usr"),))
    return Env(tmp_path / "env")


def check(capsys, env):
    return report(capsys, "--env", env.prefix, "--gpu", "H100")


def runtime(major, defines=("cudaMalloc",)):
    name = f"libcudart.so.{major}"
    return library(name, defines=defines, version=name)


def extension(major=12, calls=("cudaMalloc",), **more):
    return library(calls=calls, links=(runtime(major, calls),), code=CODE, **more)


def c10(*symbols):
    return library("libc10.so", defines=symbols)


def test_workers_link_as_this_process_does(env, capsys, monkeypatch):
    env.install("ops", {"ops/_C.so": extension(12)})
    env.install("both", {"both/ops_cu12.so": extension(12), "both/ops_cu13.so": extension(13)})
    env.install("nvidia-cuda-runtime", {"nvidia/cu13/lib/libcudart.so.13": runtime(13)}, "13.0")
    alone = check(capsys, env)
    monkeypatch.setenv("WHEELFORGE_READERS", "3")
    monkeypatch.setattr(links, "_BYTES_PER_PROCESS", 1)
    monkeypatch.setattr(links, "Loader", None)  # Only the workers have one.
    assert check(capsys, env) == alone
    assert ("ops", "error", "library-missing") in faults(alone)


def test_a_runtime_of_another_major_version(env, capsys):
    env.install("ops", {"ops/_C.so": extension(12)})
    env.install("nvidia-cuda-runtime", {"nvidia/cu13/lib/libcudart.so.13": runtime(13)}, "13.0")
    found = check(capsys, env)
    assert faults(found) == [("ops", "error", "library-missing")]
    for part in (
        "libcudart.so.12",
        "nvidia-cuda-runtime 13.0",
        "ops 1.0",
        "Install nvidia-cuda-runtime-cu12",
    ):
        assert part in messages(found)
    # No search path leads there: the package is taken to preload it.
    env.install("nvidia-cuda-runtime-cu12", {"nvidia/cuda_runtime/lib/libcudart.so.12": runtime(12)})
    assert faults(check(capsys, env)) == []


@pytest.mark.parametrize("way", ["variable", "cache", "rpath", "stub"])
def test_a_library_that_only_this_machine_has(env, tmp_path, capsys, monkeypatch, way):
    folder = tmp_path / ("stubs" if way == "stub" else "lib64")
    write(folder, {"libcudart.so.12": runtime(12)})
    env.install("ops", {"ops/_C.so": extension(rpath=str(folder) if way == "rpath" else None)})
    if way == "cache":
        header = struct.pack("<20sI24x", b"glibc-ld.so.cache1.1", 1) + struct.pack("<4xII12x", 72, 88)
        system.LOADER_CACHE.write_bytes(header + b"libcudart.so.12\0%b/libcudart.so.12\0" % bytes(folder))
    elif way != "rpath":
        monkeypatch.setenv("LD_LIBRARY_PATH", f"/nowhere:{folder}")
    severity = "error" if way == "stub" else "warning"
    assert faults(check(capsys, env)) == [("ops", severity, "library-missing")]


def test_a_stub_supplies_nothing(env, capsys):
    env.install("ops", {"ops/_C.so": extension(), "ops/stubs/libcudart.so": runtime(12)})
    assert faults(check(capsys, env)) == [("ops", "error", "library-missing")]


def test_the_private_copy_of_another_distribution_supplies_nothing(env, capsys):
    env.install("ops", {"ops/_C.so": extension()})
    env.install("other", {"other.libs/libcudart.8dd2b5e6.so.12": runtime(12)})
    assert faults(check(capsys, env)) == [("ops", "error", "library-missing")]


def test_a_private_copy_supplies_nothing_to_a_library_that_does_not_link_it(env, capsys):
    """As with torchvision for CUDA 12 beside a torch for CUDA 13: only its image module links the copy."""
    env.install("ops", {"ops/_C.so": extension(), "ops.libs/libcudart.8dd2b5e6.so.12": runtime(12)})
    env.install("nvidia-cuda-runtime", {"nvidia/cu13/lib/libcudart.so.13": runtime(13)}, "13.0")
    found = check(capsys, env)
    assert faults(found) == [("ops", "error", "library-missing")]
    assert "Install nvidia-cuda-runtime-cu12" in messages(found)


def test_one_of_several_builds_has_to_fit(env, capsys):
    env.install("ops", {"ops/libops_cuda118.so": extension(11), "ops/libops_cuda126.so": extension(12)})
    assert faults(check(capsys, env)) == [("ops", "error", "library-missing")] * 2
    env.install("runtime", {"runtime/libcudart.so.12": runtime(12)})
    assert faults(check(capsys, env)) == []
    env.install("numbered", {"numbered/_C1.so": extension(11), "numbered/_C2.so": extension(12)})
    assert faults(check(capsys, env)) == [("numbered", "error", "library-missing")]


def test_only_the_build_that_loads_is_judged_for_the_gpu(env, capsys):
    older = library(links=(runtime(11),), code=kernels(80))
    env.install("ops", {"ops/libops_cuda118.so": older, "ops/libops_cuda126.so": extension(12)})
    env.install("runtime", {"runtime/libcudart.so.12": runtime(12)})
    assert faults(check(capsys, env)) == []
    (env.site / "runtime/libcudart.so.12").unlink()
    env.install("runtime", {"runtime/libcudart.so.11": runtime(11)})
    assert faults(check(capsys, env)) == [("ops", "error", "kernel-missing")]


def test_plug_ins_and_bindings_of_add_ons_only_warn(env, capsys):
    files = {
        "ops/_C.so": library(code=CODE),
        "ops/libprovider.so": library(links=(library("libnvinfer.so.10"),)),
        "ops/nccl.so": library(defines=("PyInit_nccl",), links=(library("libnccl.so.2"),)),
        "ops/blas.so": library(defines=("PyInit_blas",), links=(library("libcublas.so.12"),)),
    }
    env.install("ops", files)
    (file,) = check(capsys, env)["files"]
    severities = {finding["binary"]: finding["severity"] for finding in file["findings"]}
    assert severities == {"ops/blas.so": "error", "ops/libprovider.so": "warning", "ops/nccl.so": "warning"}


def test_a_cuda_extension_beside_a_torch_without_cuda(env, capsys):
    c10_cuda = library("libc10_cuda.so", defines=(CHECK_INT,))
    env.install("ops", {"ops/_C.so": library(calls=(CHECK_INT,), links=(c10(), c10_cuda), code=CODE)})
    env.install("torch", {"torch/lib/libc10.so": c10()}, "2.11.0+cpu")
    found = check(capsys, env)
    assert faults(found) == [("ops", "error", "library-missing"), ("torch", "error", "cpu-framework")]
    assert "torch 2.11.0+cpu has no CUDA" in messages(found)


@pytest.mark.parametrize(
    ("built_for", "installed", "said", "unsaid"),
    [
        (CHECK_INT, CHECK_INT, None, None),
        (CHECK_INT, CHECK_UNSIGNED, "another torch than torch 2.11.0.\nInstall torch==2.9.0", "ABI"),
        (FAIL_OLD_ABI, FAIL_CXX11, "_GLIBCXX_USE_CXX11_ABI=0, and torch 2.11.0 with 1", "another torch"),
        (FAIL_CXX11, FAIL_OLD_ABI, "_GLIBCXX_USE_CXX11_ABI=1, and torch 2.11.0 with 0", "another torch"),
        (FAIL_CXX11, "_ZN3c106detail4failEPKcS2_", "another torch", "ABI"),
    ],
)
def test_torch_symbols_as_the_real_loader_finds_them(env, capsys, built_for, installed, said, unsaid):
    module = library(calls=(built_for,), links=(c10(built_for),), code=CODE, rpath="$ORIGIN/../torch/lib")
    env.install("ops", {"ops/_C.so": module}, requires=["torch (==2.9.0)"])
    env.install("torch", {"torch/lib/libc10.so": c10(installed)}, "2.11.0")
    load = [sys.executable, "-S", "-c", f"import ctypes; ctypes.CDLL({str(env.site / 'ops/_C.so')!r})"]
    error = subprocess.run(load, capture_output=True, text=True).stderr
    found = check(capsys, env)
    assert found["ok"] == (not error) == (said is None)
    if said:
        assert faults(found) == [("ops", "error", "symbol-missing")]
        assert f"undefined symbol: {built_for}" in error
        assert f"undefined symbol: {built_for}" in messages(found)
        assert (said in messages(found), unsaid in messages(found)) == (True, False)


def test_symbols_that_are_weak_or_come_from_elsewhere(env, capsys):
    helper = library("libhelper.so", defines=("_ZN2at6helperEv",))
    calls = ("PyErr_Clear", "cuLaunchKernel", "_ZN2at6helperEv", "_ZN5torch6pythonEv")
    module = library(
        calls=calls, weak=(CHECK_INT,), links=(c10(), helper, library("libcuda.so.1")), code=CODE
    )
    env.install("ops", {"ops/_C.so": module})
    env.install("helper", {"helper/libhelper.so": helper})
    bindings = library("libtorch_python.so", defines=("_ZN5torch6pythonEv",))
    env.install("torch", {"torch/lib/libc10.so": c10(), "torch/lib/libtorch_python.so": bindings})
    assert faults(check(capsys, env)) == []


def test_an_unrelated_library_does_not_stand_in_for_torch(env, capsys):
    env.install("ops", {"ops/_C.so": library(calls=(CHECK_INT,), links=(c10(CHECK_INT),), code=CODE)})
    env.install("torch", {"torch/lib/libc10.so": c10()})
    env.install("stranger", {"stranger/_C.so": library(defines=(CHECK_INT,))})
    assert faults(check(capsys, env)) == [("ops", "error", "symbol-missing")]


def test_a_cuda_library_that_is_too_old_is_found_by_the_search_path(env, capsys):
    module = extension(calls=("cudaMalloc", "cudaNewer"), rpath="$ORIGIN/../old")
    env.install("ops", {"ops/_C.so": module})
    env.install("old", {"old/libcudart.so.12": runtime(12)}, "12.1")
    env.install("new", {"new/libcudart.so.12": runtime(12, ("cudaMalloc", "cudaNewer"))})
    found = check(capsys, env)
    assert faults(found) == [("ops", "error", "symbol-missing")]
    assert "1 symbol that libcudart.so.12 of old 12.1 lacks\nundefined symbol: cudaNewer" in messages(found)


@pytest.mark.parametrize(("version", "ok"), [("libcudart.so.12", True), (None, True), ("OTHER", False)])
def test_symbol_versions(env, capsys, version, ok):
    env.install("ops", {"ops/_C.so": extension()})
    supplied = library("libcudart.so.12", defines=("cudaMalloc",), version=version)
    env.install("runtime", {"runtime/libcudart.so.12": supplied})
    assert check(capsys, env)["ok"] == ok
