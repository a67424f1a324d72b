import subprocess
import sys

import pytest
import toolkit

from wheelforge.build.explain import explain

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
        (KERNEL, ["-arch=sm_70"], "nvcc fatal", "sm_70"),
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


def test_an_empty_log():
    assert str(explain([], 1)) == ""
