"""Ten public bug reports, each rebuilt as a small input. The check must name the cause that was found."""

import ctypes
import struct

import pytest
from environments import Env, faults, kernels, library, report, write
from wheel_trees import make_tree
from windows_samples import WindowsEnv, dll, module

from wheelforge.wheel.archive import pack

pytestmark = pytest.mark.integration  # gcc links the libraries.

CODE = kernels(90)
SUFFIX = ".cpython-312-x86_64-linux-gnu.so"
PT_LOAD, PT_GNU_STACK = 1, 0x6474E551


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return Env(tmp_path / "env")


def errors(capsys, code, *words):
    """The text of the errors with this code, from a check that fails."""
    found = report(capsys, *words, "--gpu", "H100")
    findings = [each for file in found["files"] for each in file["findings"]]
    assert not found["ok"]
    return "\n".join(f["message"] for f in findings if (f["severity"], f["code"]) == ("error", code))


def extension(name, **options):
    return library(defines=(f"PyInit_{name}",), **options)


def install_torch(env, version, *, defines=(), calls=(), links=(), rpath="$ORIGIN", others=None, requires=()):
    core = library("libtorch_cuda.so", defines=defines, calls=calls, links=links, code=CODE, rpath=rpath)
    files = {
        "torch/__init__.py": "from torch._C import *\n",
        f"torch/_C{SUFFIX}": extension("_C", links=(core,), rpath="$ORIGIN/lib"),
        "torch/lib/libtorch_cuda.so": core,
        "torch/lib/libc10.so": library("libc10.so"),
        "torch/lib/libc10_cuda.so": library("libc10_cuda.so"),
    }
    env.install("torch", files | (others or {}), version, requires)


def install_ops(env, **options):
    files = {
        "ops/__init__.py": "import torch\nfrom . import _ext\n",
        f"ops/_ext{SUFFIX}": extension("_ext", code=CODE, **options),
    }
    env.install("ops", files)


def install_python(prefix, env, libraries, links=()):
    """Give the environment an interpreter with an RPATH to its own `lib`, as conda's has."""
    python = library(links=links or (library("libc.so.6"),), rpath="$ORIGIN/../lib,--disable-new-dtags")
    write(prefix, {"bin/python3.12": python})
    write(prefix / "lib", libraries)
    (env.prefix / "bin").mkdir(exist_ok=True)
    (env.prefix / "bin/python").symlink_to(prefix / "bin/python3.12")


def with_segment(content, kind, offset, layout, value):
    """Change a field of the last program header of a kind."""
    table, count = struct.unpack_from("<32xQ16xH", content)
    starts = [table + 56 * number for number in range(count)]
    start = [each for each in starts if struct.unpack_from("<I", content, each) == (kind,)][-1]
    changed = bytearray(content)
    struct.pack_into(layout, changed, start + offset, value)
    return bytes(changed)


def test_a_module_for_the_other_string_abi(env, capsys):
    """Dao-AILab/flash-attention 1644."""
    old = "_ZN3c105ErrorC2ENS_14SourceLocationESs"
    new = "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    install_torch(env, "2.7.0+cu128", defines=(new,))
    install_ops(env, calls=(old,), links=(library("libtorch_cuda.so", defines=(old,)),))
    assert "ABI" in errors(capsys, "symbol-missing", "--env", env.prefix)


def test_a_virtual_environment_on_a_conda_python_with_an_old_runtime(env, tmp_path, capsys):
    """ztxz16/fastllm 339."""
    old, new = (library("libstdc++.so.6", defines=("wait",), version=f"GLIBCXX_3.4.{n}") for n in (29, 30))
    install_python(tmp_path / "miniconda3", env, {"libstdc++.so.6": old})
    files = {
        "tools/__init__.py": "",
        "tools/llm.py": "import ctypes\nctypes.cdll.LoadLibrary(__path__ + '/libtools.so')\n",
        "tools/libtools.so": library(calls=("wait",), links=(new,), code=CODE),
    }
    env.install("tools", files)
    said = errors(capsys, "symbol-version", "--env", env.prefix)
    assert "GLIBCXX_3.4.30" in said
    assert "miniconda3" in said


def test_an_openmp_runtime_that_only_visual_studio_has(tmp_path, capsys):
    """kohya-ss/sd-scripts 1597."""
    env = WindowsEnv(tmp_path / "env")
    files = {
        "torch/__init__.py": "import os\nos.add_dll_directory(__path__[0] + '/lib')\nfrom ._C import *\n",
        "torch/_C.cp312-win_amd64.pyd": module("torch_cuda.dll", code=b""),
        "torch/lib/torch_cuda.dll": dll("torch_cpu.dll", code=CODE),
        "torch/lib/torch_cpu.dll": dll("fbgemm.dll"),
        "torch/lib/fbgemm.dll": dll("libomp140.x86_64.dll"),
    }
    env.install("torch", files, "2.4.0+cu124")
    assert "libomp140.x86_64.dll" in errors(capsys, "library-missing", "--env", env.prefix)


def test_an_executable_stack_on_a_new_glibc(env, tmp_path, capsys):
    """OpenNMT/CTranslate2 1849."""
    libc = library("libc.so.6", version="GLIBC_2.41")
    install_python(tmp_path / "usr", env, {"libc.so.6": libc}, links=(libc,))
    core = with_segment(library("libops-bc15bf3f.so.4", code=CODE), PT_GNU_STACK, 4, "<I", 7)
    files = {
        "ops/__init__.py": "try:\n    from ops._ext import run\nexcept ImportError:\n    raise\n",
        f"ops/_ext{SUFFIX}": extension("_ext", links=(core,), rpath="$ORIGIN/../ops.libs"),
        "ops.libs/libops-bc15bf3f.so.4": core,
    }
    env.install("ops", files)
    assert "executable stack" in errors(capsys, "executable-stack", "--env", env.prefix)


def test_nccl_for_cuda_11_over_that_for_12(env, capsys):
    """rwth-i6/returnn 1802."""
    path = "nvidia/nccl/lib/libnccl.so.2"
    new = library("libnccl.so.2", defines=("ncclAllReduce", "ncclMemFree"), code=CODE)
    old = library("libnccl.so.2", defines=("ncclAllReduce",), code=CODE)
    options = {"calls": ("ncclMemFree",), "links": (new,), "rpath": "$ORIGIN/../../nvidia/nccl/lib"}
    install_torch(env, "2.8.0", requires=("nvidia-nccl-cu12==2.27.3",), **options)
    env.install("nvidia-nccl-cu12", {path: new}, "2.27.3")
    env.install("nvidia-nccl-cu11", {path: old}, "2.14.3")
    said = errors(capsys, "file-conflict", "--env", env.prefix)
    assert "nvidia-nccl-cu11 2.14.3 both own" in said
    assert "To keep nvidia-nccl-cu12" in said


def test_a_module_for_an_older_cuda_than_torchs(env, capsys):
    """open-mmlab/mmcv 1224."""
    runtime = library("libcudart-6d56b25a.so.11.0")
    others = {"torch/lib/libcudart-6d56b25a.so.11.0": runtime}
    install_torch(env, "1.9.0+cu111", links=(runtime,), others=others)
    install_ops(env, links=(library("libcudart.so.10.2"), library("libtorch_cuda.so")))
    said = errors(capsys, "library-missing", "--env", env.prefix)
    assert "it needs libcudart.so.10.2" in said
    assert "torch 1.9.0+cu111 has libcudart.so.11.0" in said
    assert "libtorch_cuda.so" not in said


def test_a_conda_library_that_dropped_a_symbol(env, capsys):
    """pytorch/pytorch 123097."""
    name = "libmkl_intel_lp64.so.2"
    install_python(env.prefix, env, {name: library(name, defines=("sgemm",))})
    record = f'{{"name": "mkl", "version": "2024.1.0", "build": "0", "files": ["lib/{name}"]}}'
    write(env.prefix, {"conda-meta/mkl-2024.1.0-0.json": record})
    (env.prefix / "pyvenv.cfg").unlink()
    symbols = ("sgemm", "iJIT_NotifyEvent")
    built_with = library(name, defines=symbols)
    install_torch(env, "2.2.2", calls=symbols, links=(built_with,), rpath="$ORIGIN/../../../..")
    said = errors(capsys, "symbol-missing", "--env", env.prefix)
    assert "iJIT_NotifyEvent" in said
    assert "another release of mkl" in said


def test_a_module_that_links_libpython(env, tmp_path, capsys):
    """NVIDIA/TensorRT-LLM 6102."""
    install_python(tmp_path / "static", env, {})
    install_torch(env, "2.7.0")
    install_ops(env, links=(library("libpython3.12.so.1.0"),))
    assert "libpython3.12.so.1.0" in errors(capsys, "library-missing", "--env", env.prefix)


def test_a_segment_that_patchelf_left_misaligned(tmp_path, capsys):
    """NixOS/patchelf 528."""
    runtime = with_segment(library("libcudart-0123abcd.so.11.0"), PT_LOAD, 48, "<Q", 0x200000)
    files = {
        "ops/__init__.py": "from . import _ext\n",
        f"ops/_ext{SUFFIX}": extension("_ext", links=(runtime,), code=CODE, rpath="$ORIGIN/../ops.libs"),
        "ops.libs/libcudart-0123abcd.so.11.0": runtime,
    }
    tree = make_tree(tmp_path / "tree", files, tags=("cp312-cp312-manylinux_2_28_x86_64",))
    assert "aligned" in errors(capsys, "segment-alignment", pack(tree, tmp_path, epoch=1_700_000_000))


@pytest.mark.parametrize(("is_off_page", "expected"), [(False, []), (True, ["segment-alignment"])])
def test_a_new_glibc_minds_only_the_page(tmp_path, capsys, is_off_page, expected):
    content = with_segment(library(code=CODE), PT_LOAD, 48, "<Q", 0x200000)
    if is_off_page:  # Move a segment that nothing reads, so that the file is otherwise intact.
        content = with_segment(library(code=CODE), PT_GNU_STACK, 8, "<Q", 1)
        content = with_segment(content, PT_GNU_STACK, 0, "<I", PT_LOAD)
    tree = make_tree(tmp_path / "tree", {"ops/libops.so": content}, tags=("py3-none-manylinux_2_35_x86_64",))
    found = report(capsys, pack(tree, tmp_path, epoch=1_700_000_000), "--gpu", "H100")
    assert [code for _, severity, code in faults(found) if severity == "error"] == expected

    if is_off_page:
        with pytest.raises(OSError, match="ELF load command address/offset"):
            ctypes.CDLL(str(tree / "ops/libops.so"))


def test_a_module_that_links_a_library_of_an_older_torch(env, capsys):
    """MCG-NJU/SparseBEV 83."""
    install_torch(env, "2.0.0")
    install_ops(env, links=(library("libtorch_cuda_cu.so"),))
    said = errors(capsys, "library-missing", "--env", env.prefix)
    assert "libtorch_cuda_cu.so" in said
    assert "torch 2.0.0" in said
