import subprocess
import sys

import pytest
import toolkit

from wheelforge.build import known_failures
from wheelforge.build.explain import explain
from wheelforge.build.source_advice import submodule_advice, switch_advice
from wheelforge.matrix.load import load_plan
from wheelforge.project.sources.source_tree import SourceTree
from wheelforge.support import resources

KERNEL = "__global__ void k(int *x) { *x = 1; }\n"
NOISE = [f"[{step}/99] Building CUDA object {step}.cu.o" for step in range(40)]
WRAPPERS = ["ninja: build stopped: subcommand failed.", "RuntimeError: Error compiling objects for extension"]


def explained(*lines, returncode=1):
    return explain(iter([*NOISE, *lines, *NOISE, *WRAPPERS]), returncode)


def failure_of(command, cwd):
    env = toolkit.toolchain_env("13.0")
    done = subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode
    return explained(*done.stdout.splitlines())


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("source", "flags", "shown", "cause"),
    [
        ("__global__ void k() { first; }\nvoid f() { second; }", [], '"first" is undefined', None),
        ('__global__ void k() { asm("nonsense;"); }', [], "nonsense", None),
        ('#error "first"', [], "first", None),
        (KERNEL, ["-Xcudafe=--nonsense"], "Command-line error", None),
        ("#include <cublas_v2.h>", [], "cublas_v2.h", "`libraries: [cublas]`"),
        ("#include <memory>\nstd::uintptr_t p;", [], "uintptr_t", "`gcc: 12`"),
        (KERNEL, ["-arch=sm_70"], "nvcc fatal", "`force-targets: true`"),
        (KERNEL, ["-gencode=arch=compute_native,code=sm_native"], "nvcc fatal", "`native`"),
        (KERNEL, ["-Xcompiler=-U__GNUC__,-D__GNUC__=99"], "unsupported GNU", "gcc is too new"),
    ],
)
def test_real_failures_of_nvcc(tmp_path, source, flags, shown, cause):
    (tmp_path / "k.cu").write_text(source)
    result = failure_of([toolkit.tool("13.0", "nvcc"), "-c", "k.cu", *flags], tmp_path)
    assert shown in "\n".join(result.excerpt)
    assert result.cause is None if cause is None else cause in result.cause


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("source", "shell", "cause"),
    [
        (
            "static char a[1L << 32], b[1L << 32]; int f(int i) { return a[i]++ + b[i]++; }",
            '"$0" -shared -fPIC k.c',
            "split",
        ),
        ("#include <memory>\nstd::uintptr_t p;", '"$0" -xc++ -c k.c', "`gcc: 12`"),
        ("template <class T> struct A { void f() { this->g(); } };", '"$0" -xc++ -c k.c', "`gcc: 14`"),
        ("int a;", '"$0" -shared k.c -lcufft', "`libraries: [cufft]`"),
        ("int a;", '"$0" -E k.c >/dev/full', "disk is full"),
        ("int a;", '"$0" -c k.c -wrapper "sh,-c,kill -9 \\$\\$"', "lack of memory"),
    ],
)
def test_real_failures_of_gcc(tmp_path, source, shell, cause):
    (tmp_path / "k.c").write_text(source)
    result = failure_of(["sh", "-c", shell, toolkit.tool("13.0", "gcc")], tmp_path)
    assert cause in result.cause
    assert (result.disk_full, result.out_of_memory) == ("disk" in cause, "memory" in cause)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("name", "code", "advice"),
    [
        ("k.cu", "void f() { cudaThreadSynchronize(); }", "uses cudaThreadSynchronize, which CUDA 13"),
        ("k.cpp", "void f() { cudaThreadExit(); }", "uses cudaThreadExit, which CUDA 13"),
        ("k.cu", "int f(cudaDeviceProp p) { return p.clockRate; }", "uses clockRate, which CUDA 13"),
        ("k.cpp", "int f(cudaDeviceProp p) { return p.computeMode; }", "uses computeMode, which CUDA 13"),
        ("k.cu", "namespace cub {}\nauto sum = cub::Sum();", "uses Sum, which CUDA 13"),
        ("k.cu", "texture<float, 1> t;", "texture references, which CUDA 12"),
        ("k.cu", "#include <thrust/version.h>\n#include <cuda/std/cstddef>", "needs C++17"),
    ],
)
def test_a_source_for_an_older_cuda(tmp_path, name, code, advice):
    (tmp_path / name).write_text(f"#include <cuda_runtime.h>\n{code}\n")
    assert advice in failure_of([toolkit.tool("13.0", "nvcc"), "-std=c++14", "-c", name], tmp_path).cause


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("    CUDA::cufft_static", "`packages: [libcufft-static]`"),
        ("ld: cannot find -lcublasLt_static: No such file or directory", "`packages: [libcublas-static]`"),
        ("    CUDA::culibos", "nvidia-cuda-culibos"),
    ],
)
def test_a_static_library_of_nvidia_is_not_in_libraries_alone(line, advice):
    assert advice in explained(line).cause


@pytest.mark.toolchain
def test_a_kernel_template_that_another_file_launches(tmp_path):
    (tmp_path / "k.cu").write_text(
        "template <class T> __global__ void k(T*);\nvoid f() { k<int><<<1, 1>>>(0); }"
    )
    result = failure_of([toolkit.tool("13.0", "nvcc"), "-shared", "-Xcompiler=-fPIC", "k.cu"], tmp_path)
    assert "`nvcc-flags: [-static-global-template-stub=false]`" in result.cause


@pytest.mark.parametrize(
    "line", ["No module named 'paddle'", "BackendUnavailable: Cannot import 'paddle.api'"]
)
def test_the_name_of_an_import_is_not_offered_as_a_package(line):
    cause = explained(f"ModuleNotFoundError: {line}").cause
    assert "imports paddle" in cause and "[paddle" not in cause


@pytest.mark.parametrize(
    ("message", "blamed"),
    [
        ("ModuleNotFoundError: No module named 'paddle'", None),
        ("nvcc -Ithird/gemm k.cu\nk.cu(3): error: expected a ;", None),
        ("fatal error: cufft.h: No such file or directory\nAdd `libraries: [cufft]`.", None),
        ("fatal error: gemm/gemm.h: No such file or directory", "(third/gemm)"),
        ("ModuleNotFoundError: No module named 'gemm'", "(third/gemm)"),
        ("fatal error: tiles.h: No such file or directory", "(docs, third/gemm)"),
    ],
)
def test_an_empty_submodule_is_blamed_only_for_what_is_missing(tmp_path, message, blamed):
    (tmp_path / ".gitmodules").write_text(
        '[submodule "a"]\npath = third/gemm\n[submodule "b"]\npath = docs\n'
    )
    advice = submodule_advice(message, SourceTree(tmp_path, {}, None), lacks_kernels=False)
    assert blamed in advice if blamed else advice == ""


@pytest.mark.toolchain
def test_a_real_allocation_past_a_limit_is_not_out_of_memory(tmp_path):
    source = "__device__ char a[1L << 33] = {1}; __global__ void k(char *x) { *x = a[*x]; }"
    (tmp_path / "k.cu").write_text(source)
    result = failure_of(
        ["sh", "-c", 'ulimit -v 1500000; "$0" -c k.cu', toolkit.tool("13.0", "nvcc")], tmp_path
    )
    assert "ulimit -v" in result.cause
    assert not result.out_of_memory


@pytest.mark.toolchain
def test_a_real_missing_build_requirement(tmp_path):
    result = failure_of([sys.executable, "-S", "-c", "import pybind11"], tmp_path)
    assert "`build-requires: [pybind11]`" in result.cause


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('  CUDA_ARCHITECTURES is set to "native", but no NVIDIA GPU was detected.', "`native`"),
        ("RuntimeError: Found no NVIDIA driver on your system. Please check", "TORCH_CUDA_ARCH_LIST"),
        ("ValueError: Unknown CUDA arch (12.0) or GPU not supported", "asked for 12.0"),
        (
            "The detected CUDA version (13.0) mismatches the version that was used to compile",
            "than CUDA 13.0",
        ),
        ("ModuleNotFoundError: No module named 'torch'", "`torch` axis"),
        (
            "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>",
            "network: true",
        ),
        ("fatal: unable to access 'x': Could not resolve host: x", "network: true"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_35'", "`force-targets: true`"),
        ("k.cu:1:10: fatal error: glm/glm.hpp: No such file or directory", '`packages: ["glm"]`'),
        ("  Could NOT find Boost (missing: Boost_INCLUDE_DIR)", '`packages: ["libboost-devel"]`'),
        ("k.cu:1:10: fatal error: rare/api.h: No such file or directory", "cannot find rare/api.h"),
        ("/bin/ld: cannot find -lrare: No such file or directory", "`packages: [NAME]`"),
        ("k.cu:1:10: fatal error: nvml.h: No such file or directory", "without --locked"),
        ("cc1plus: fatal error: ../src/k.cu: No such file or directory", "subdirectory: FOLDER"),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/a b/../VERSION'", "/a b/../VERSION"),
        ('  add_subdirectory given source "../core" which is not an existing directory.', "for ../core,"),
        ("ModuleNotFoundError: No module named 'yaml'", '`build-requires: ["PyYAML"]`'),
        ("ModuleNotFoundError: No module named 'pkg_resources'", '`build-overrides: ["setuptools<81"]`'),
        ("Cargo, the Rust package manager, is not installed or is not on PATH.", "`packages: [rust]`"),
        ("  Caused by: Cargo metadata failed. Do you have cargo in your PATH?", "`packages: [rust]`"),
        ("error: can't find Rust compiler", "`packages: [rust]`"),
        ("  failed to find a workspace root", "subdirectory: FOLDER"),
        ("    CUDA::cusparse", "`libraries: [cusparse]`"),
        ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", "job-memory"),
        ("FAILED: [code=137] k.cu.o", "job-memory"),
        ("Killed", "job-memory"),
        (f"k.o: in function {'x' * 5000}: relocation truncated to fit: R_X86_64_PC32", "2 GB"),
    ],
    ids=lambda value: value[:30],
)
def test_known_causes(line, cause):
    result = explained(line)
    assert cause in result.cause
    assert any(line[-40:] in shown for shown in result.excerpt)


@pytest.mark.parametrize(("returncode", "killed"), [(137, True), (143, True), (-9, True), (1, False)])
def test_a_silent_end_shows_the_tail(returncode, killed):
    result = explain(NOISE, returncode)
    assert (result.excerpt, result.out_of_memory) == (tuple(NOISE[-20:]), killed)


def test_the_first_error_is_shown_with_its_context_and_without_colour():
    result = explained(
        "CMake Error: x",
        *NOISE,
        "\x1b[1ma.cc:1:2: \x1b[31merror:\x1b[0m one\n",
        *NOISE,
        "b.cu(2): error: two",
    )
    assert result.excerpt == (*NOISE[-2:], "a.cc:1:2: error: one", *NOISE[:6])


def test_what_a_build_survived_or_quoted_is_not_blamed():
    result = explained(
        "Retrying: Temporary failure in name resolution",
        "nvcc warning : Cannot find valid GPU for '-arch=native', default arch is used",
        "a.cc:1:2: error: expected ';'",
        '    1 | puts("No space left on device")',
    )
    assert (result.cause, result.disk_full) == (None, False)


def test_a_build_that_ended_well_can_still_have_a_cause():
    log = ["nvcc warning : Cannot find valid GPU for '-arch=native', default arch is used"]
    assert "`native`" in explain(log, 0).cause
    assert explain(["ModuleNotFoundError: No module named 'optional'"], 0).cause is None


BAD_ALLOC = [
    "terminate called after throwing an instance of 'std::bad_alloc'",
    "  what():  std::bad_alloc",
    "nvcc error   : 'cicc' died due to signal 6 ",
]


@pytest.mark.parametrize(
    "lines",
    [
        BAD_ALLOC,
        ["cc1plus: out of memory allocating 18446744073709551608 bytes after a total of 602112 bytes"],
        ["a.cc:1:2: error: 'std::bad_alloc' has not been declared"],
        ["k.cu(3): warning #111-D: statement is unreachable", '    puts("error: out of memory");'],
        ["RuntimeError: CUDA error: out of memory"],
    ],
    ids=lambda lines: lines[0][:30],
)
def test_what_fewer_jobs_would_not_cure_is_not_out_of_memory(lines):
    assert not explained(*lines).out_of_memory


def test_bad_alloc_is_out_of_memory_only_where_the_machine_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_KERNEL_SETTINGS", tmp_path)
    (tmp_path / "overcommit_memory").write_text("0\n")
    assert "ulimit -v" in explained(*BAD_ALLOC).cause
    assert explained(*BAD_ALLOC, "nvcc error   : 'cicc' died due to signal 9").out_of_memory
    assert explained("cc1plus: out of memory allocating 65536 bytes").out_of_memory
    (tmp_path / "overcommit_memory").write_text("2\n")
    assert explained(*BAD_ALLOC).out_of_memory


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("k.cu:(.text+0x9): undefined reference to `__cudaRegisterLinkedBinary_1a_4_k_cu_2b'", "-dlink"),
        (
            'unable to start container process: exec: "/c/enter": stat /c/enter: no such file or directory',
            "mounts are empty",
        ),
    ],
)
def test_a_missing_step_or_mount_is_named(line, cause):
    assert cause in explained(line).cause


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("RuntimeError: CUDA driver is a stub library", "`imports: []`"),
        ("CUDARuntimeError: cudaErrorInsufficientDriver", "`imports: []`"),
        ("OSError: libnvidia-ml.so.1: cannot open shared object file", "`imports: []`"),
        ("ImportError: libfoo.so.1: cannot open shared object file", "libfoo.so.1 is neither"),
        ("ModuleNotFoundError: No module named 'numpy'", "`dependencies`"),
    ],
)
def test_the_import_test_has_advice_of_its_own(line, cause):
    assert cause in explain([line], 1, known_failures.IMPORT_CAUSES).cause


def test_a_build_without_kernels_is_told_of_the_switches_that_are_not_set(tmp_path):
    reads = [f'os.getenv("{name}", "0") == "1"' for name in ("OPS_WITH_CUDA", "OPS_CUDA_EXT")]
    (tmp_path / "setup.py").write_text("\n".join(["import os", *reads]))
    (tmp_path / "matrix.yaml").write_text("cuda: 13.0\npython: 3.12\nsm: [80]\nenv: {OPS_CUDA_EXT: '1'}\n")
    (cell,) = load_plan(tmp_path).cells
    assert switch_advice(SourceTree(tmp_path, {}, None), cell).endswith('env: {OPS_WITH_CUDA: "1"}')


def test_a_flag_of_setup_py_is_such_a_switch(tmp_path):
    (tmp_path / "setup.py").write_text("import sys\nsys.argv.remove('--cuda')")
    (tmp_path / "matrix.yaml").write_text("cuda: 13.0\npython: 3.12\nsm: [80]\n")
    (cell,) = load_plan(tmp_path).cells
    advice = switch_advice(SourceTree(tmp_path, {}, None), cell)
    assert advice.endswith('\n    config-settings: ["--build-option=--cuda"]')


def test_an_empty_log():
    assert str(explain([], 1)) == ""
