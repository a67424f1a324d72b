"""Each way of calling the compilers works as without the launcher, and gives the same bytes each time."""

import re

import pytest
from compilers import TARGETS, Compiler

pytestmark = pytest.mark.toolchain
KERNEL = "__global__ void fill(int* out) { *out = 1; }\n"
PRIVATE_KERNEL = "namespace { __global__ void hidden(int* out) { *out = 1; } }\n"


@pytest.fixture
def nvcc(bench, tmp_path):
    compiler = Compiler(bench, tmp_path)
    compiler.write("k.cu", KERNEL)
    compiler.write("h.c", "char value = 1;\n")
    return compiler


@pytest.mark.parametrize("cached", [True, False])
def test_an_empty_environment(nvcc, cached):
    script = 'env -i "$CUDACXX" -c k.cu -o out.o && env -i "$CC" -c h.c -o h.o; exit'
    nvcc.run("sh", "-c", script, cached=cached)
    assert nvcc.journal.device_code
    assert nvcc.section(".data", "h.o") == b"\1"
    assert nvcc.section(".nv_fatbin") == nvcc(TARGETS[0], plain=True), "it has the cell's target"


def test_a_source_on_standard_input(nvcc):
    nvcc.run("nvcc", "-x", "cu", "-c", "-", "-o", "out.o", stdin=KERNEL)
    assert nvcc.section(".nv_fatbin") == nvcc(TARGETS[0], plain=True)
    nvcc.run("gcc", "-x", "c", "-c", "-", "-o", "out.o", stdin="char value = 5;")
    assert nvcc.section(".data") == b"\5"


@pytest.mark.parametrize("place", ["in the project", "in temporary folders"])
def test_two_sources_of_one_name_in_a_device_link(nvcc, tmp_path_factory, place):
    temporary = tmp_path_factory.mktemp("temporary")
    parent = nvcc.folder if place == "in the project" else temporary
    for folder in (parent / "a", parent / "b"):
        launch = f"static int ran_{folder.name} = (hidden<<<1, 1>>>(nullptr), 0);"
        nvcc.write(folder / "k.cu", PRIVATE_KERNEL + launch)
        nvcc.run("sh", "-c", f"cd {folder} && nvcc -Xcompiler=-fPIC -dc k.cu -o k.o", TMPDIR=str(temporary))
    nvcc.run("nvcc", "-shared", parent / "a/k.o", parent / "b/k.o", "-o", "both.so")
    assert len(set(re.findall(rb"\.text\.\w+hidden", nvcc.section(".nv_fatbin", "both.so")))) == 2


@pytest.mark.parametrize("other_cache", ["ccache", "sccache"])
def test_another_compiler_cache_is_passed_over(nvcc, other_cache):
    nvcc.run("sh", "-c", f"{other_cache} --zero-stats && {other_cache} nvcc --threads 2 -c k.cu -o out.o")
    assert nvcc.steps.total() == 4


@pytest.mark.parametrize(
    "command",
    [
        "nvcc -Xcompiler=-fPIC -shared -rdc=true -lineinfo k.cu private.cu h.c -o made",
        "nvcc -arch=sm_80 -dlto -dc k.cu && nvcc -arch=sm_80 -dlto -dlink k.o -o made",
        "nvcc -G -g -c private.cu -o made",
        "nvcc -cubin -arch=sm_80 private.cu -o made",
        "nvcc -ptx -lineinfo private.cu -o made",
        "nvcc -fatbin private.cu && mv private.fatbin made",
        "mkdir kept && nvcc -v --keep --keep-dir kept -c private.cu -o made && test -f kept/private.ptx",
        "gcc -g -flto -fPIC -c h.c -o h.o && gcc -g -flto -shared h.o -o made",
    ],
)
def test_the_same_bytes_in_another_folder_and_without_the_cache(bench, tmp_path, command):
    made = []
    for cached in (True, False):
        folder = tmp_path / f"cached {cached}"
        folder.mkdir()
        nvcc = Compiler(bench, folder)
        for name, text in {"k.cu": KERNEL, "private.cu": PRIVATE_KERNEL, "h.c": "char value = 1;\n"}.items():
            nvcc.write(name, text)
        nvcc.run("sh", "-c", command, cached=cached)
        made.append((folder / "made").read_bytes())
    assert made[0] == made[1]


@pytest.mark.parametrize(
    "compile_command", ["gcc -g -flto -fPIC -c h.c", "nvcc -g -Xcompiler=-flto,-fPIC -c k.cu"]
)
def test_an_lto_object_is_not_taken_from_another_folder(bench, tmp_path, compile_command):
    command = f"{compile_command} -o out.o && gcc -g -flto -shared out.o -o made"
    made = {}
    for name, cached in (("first", True), ("second", True), ("second", False)):
        nvcc = Compiler(bench, tmp_path / name)
        nvcc.write("k.cu", KERNEL)
        nvcc.write("h.c", "int value(void) { return 1; }\n")
        nvcc.run("sh", "-c", command, cached=cached)
        made[name, cached] = (nvcc.folder / "made").read_bytes()
    assert made["second", True] == made["second", False]


@pytest.mark.parametrize(
    "command",
    [
        "gcc -march=native -c h.c -o out.o",
        "echo -march=native > flags && gcc @flags -c h.c -o out.o",
        "nvcc -Xcompiler=-O2,-march=native -c k.cu -o out.o",
    ],
)
def test_the_builders_cpu_is_refused(nvcc, command):
    nvcc.run("sh", "-c", command, code=1)
    assert "-march=native ties the wheel to this machine's CPU" in nvcc.said


def test_tuning_for_the_builders_cpu_is_not_cached(nvcc):
    nvcc("-mtune=native", program="gcc", source="h.c")
    assert not nvcc.steps, "its code runs anywhere, but is no other machine's to reuse"
