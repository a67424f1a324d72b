"""The cache never changes device code: each compile is held against plain nvcc's."""

import os
import shutil
import time

import pytest
from compilers import TARGETS, Compiler

from wheelforge.toolchain.pypi import tell_headers_apart

pytestmark = pytest.mark.toolchain
BRANCHES = """
#ifndef EXTRA
#define EXTRA 0
#endif
#if __CUDA_ARCH__ == 860
#include "only86.h"
#endif
__global__ void fill(float* out) {
#if __CUDA_ARCH__ == 800
  *out = 800;
#elif __CUDA_ARCH__ == 860
  *out = 860 + kOnly86;
#elif __CUDA_ARCH__ == 900
  *out = 900;
#endif
  out[1] = out[2] / out[3] + EXTRA;
}
"""


@pytest.fixture
def nvcc(bench, tmp_path):
    compiler = Compiler(bench, tmp_path)
    compiler.write("k.cu", BRANCHES)
    compiler.write("late/only86.h", "constexpr int kOnly86 = 1;\n")
    return compiler


@pytest.mark.parametrize(
    ("file", "text"),
    [
        *(
            pytest.param("k.cu", BRANCHES.replace(f"*out = {n}", "*out = 7"), id=f"branch {n}")
            for n in (800, 860, 900)
        ),
        pytest.param("late/only86.h", "constexpr int kOnly86 = 2;\n", id="header of one target"),
        pytest.param("early/only86.h", "constexpr int kOnly86 = 3;\n", id="header that hides another"),
    ],
)
def test_an_edit_that_one_target_sees(nvcc, file, text):
    flags = ("-Iearly", "-Ilate", *TARGETS)
    before = nvcc(*flags)
    nvcc.write(file, text)
    after = nvcc(*flags)
    assert nvcc.steps["compiled"] == 3, "cicc and ptxas for that target, and the object"
    assert after == nvcc(*flags, plain=True) != before


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        pytest.param([*TARGETS, "-DEXTRA=1"], {}, id="macro"),
        pytest.param([*TARGETS, "--use_fast_math"], {}, id="cicc flag"),
        pytest.param([*TARGETS, "-Xptxas=-O0"], {}, id="ptxas flag"),
        pytest.param([*TARGETS, "-Xfatbin=-compress-all"], {}, id="fatbinary flag"),
        pytest.param(TARGETS, {"NVCC_APPEND_FLAGS": "-DEXTRA=2"}, id="variable"),
        pytest.param([*TARGETS[:2], "-gencode=arch=compute_90a,code=sm_90a"], {}, id="target list"),
        pytest.param([*TARGETS[:2], "-gencode=arch=compute_90,code=compute_90"], {}, id="PTX alone"),
        pytest.param(TARGETS, {"cuda": "12.4"}, id="toolkit"),
    ],
)
def test_a_change_of_settings(nvcc, flags, settings):
    before = nvcc("-Ilate", *TARGETS)
    assert nvcc("-Ilate", *flags, **settings) == nvcc("-Ilate", *flags, plain=True, **settings) != before


PRAGMAS = """
#define EXTRA 1
{push}
#undef EXTRA
#define EXTRA 2
{pop}
#if EXTRA == 1
#include "one.h"
#endif
__global__ void fill(int* out) {{ *out = EXTRA; }}
"""


@pytest.mark.parametrize(
    ("source", "file", "text"),
    [
        pytest.param(
            '#if __has_include("new.h")\n#define EXTRA 1\n#endif' + BRANCHES,
            "late/new.h",
            "",
            id="a header appears",
        ),
        pytest.param(
            PRAGMAS.format(push='#pragma push_macro("EXTRA")', pop='#pragma pop_macro("EXTRA")'),
            "k.cu",
            PRAGMAS.format(push='#pragma push_macro("EXTRA")', pop=""),
            id="a pragma goes",
        ),
        pytest.param(
            PRAGMAS.format(push=r'_Pragma("push_macro(\"EXTRA\")")', pop=r'_Pragma("pop_macro(\"EXTRA\")")'),
            "one.h",
            "#undef EXTRA\n#define EXTRA 3\n",
            id="a header behind _Pragma",
        ),
        pytest.param(
            "#if __COUNTER__ == 0\n#endif" + BRANCHES, "late/only86.h", "const int kOnly86 = 4;", id="counter"
        ),
    ],
)
def test_an_edit_that_a_quick_look_could_miss(nvcc, source, file, text):
    nvcc.write("k.cu", source)
    nvcc.write("one.h", "")
    flags = ("-Ilate", *TARGETS[:2])
    before = nvcc(*flags)
    nvcc.write(file, text)
    assert nvcc(*flags) == nvcc(*flags, plain=True) != before


def test_the_flags_of_a_typical_torch_project_go_through_the_cache(nvcc):
    flags = ("-Ilate", "-lineinfo", "--ptxas-options=-v", "--use_fast_math", "--threads", "4", *TARGETS[:2])
    first = nvcc(*flags)
    assert (nvcc(*flags), nvcc.steps) == (first, {"reused": 6})
    assert "registers" in nvcc.said


def test_twin_headers_of_a_requirement_are_both_read_whenever_they_were_unpacked(nvcc):
    for name in ("site/a.h", "site/b.h"):
        nvcc.write(name, "#pragma once\n1,\n")
        os.utime(nvcc.folder / name, (1, 1))
    nvcc.write("h.c", 'char ones[] = {\n#include "site/a.h"\n#include "site/b.h"\n};\n')
    assert nvcc(program="gcc", source="h.c") == b"\1"
    tell_headers_apart(nvcc.folder / "site")
    assert nvcc(program="gcc", source="h.c") == b"\1\1"


def test_the_date_is_an_input(nvcc):
    nvcc.write("k.cu", "__global__ void fill(int* out) { *out = __DATE__[10]; }")
    assert nvcc(TARGETS[0], SOURCE_DATE_EPOCH="400000000") != nvcc(TARGETS[0], SOURCE_DATE_EPOCH="500000000")


def test_another_python_compiles_nothing_and_gets_its_dependency_file(nvcc):
    first = nvcc("-Ilate", *TARGETS, python="3.11")
    assert nvcc("-Ilate", *TARGETS, "-MD", "-MF", "out.d") == first
    assert nvcc.steps["compiled"] == 0
    assert "late/only86.h" in (nvcc.folder / "out.d").read_text()


def test_a_damaged_entry_is_compiled_again(nvcc):
    flags = ("-Ilate", "-DEXTRA=99", TARGETS[0])
    store = os.environ["WHEELFORGE_CACHE"]
    good = nvcc(*flags)
    for parent, _, names in os.walk(f"{store}/compiler"):
        for name in names:
            with open(f"{parent}/{name}", "r+b") as entry:  # noqa: PTH123
                entry.seek(os.fstat(entry.fileno()).st_size // 2)
                entry.write(b"\xff" * 64)
    assert nvcc(*flags) == good
    assert nvcc.steps["damaged"] == 4


def test_a_file_without_public_symbols_is_reproducible(nvcc):
    nvcc.write("k.cu", "namespace { __global__ void hidden(int* out) { *out = 1; } }\n")
    first = nvcc(TARGETS[0])
    time.sleep(1)  # nvcc's own name for such a file holds the time, in seconds.
    nvcc.write("k.cu", "namespace { __global__ void hidden(int* out) { *out = 1; } }\nstruct Unused;\n")
    assert nvcc(TARGETS[0]) == first
    assert nvcc.steps["compiled"] > 0


@pytest.mark.parametrize(
    ("program", "source", "flags"),
    [("gcc", "h.c", []), ("g++", "a b.cpp", ["-g", "-O2"]), ("nvcc", "k.cu", TARGETS[:1])],
)
@pytest.mark.parametrize("directive", [".incbin", '.inc" "bin', ".INCBIN"])
def test_host_code_is_cached_unless_the_assembler_reads_a_file(nvcc, program, source, flags, directive):
    host = {"program": program, "source": source}
    nvcc.write(source, "char value = 1;\n")
    nvcc(*flags, **host)
    nvcc(*flags, **host)
    assert set(nvcc.steps) == {"reused"}
    nvcc.write(source, f'__asm__(".pushsection .blob\\n{directive} \\"blob\\"\\n.popsection");\n')
    for blob in ("a", "b"):
        nvcc.write("blob", blob)
        nvcc(*flags, **host)
        assert nvcc.section(".blob") == blob.encode()


WATCHES_PYTHON = """
#include <Python.h>
struct _typeobject;  // Its member tp_watched came with Python 3.12.
template <class T, class = int> struct Watched { enum { value = 0 }; };
template <class T> struct Watched<T, decltype((void)&T::tp_watched, 0)> { enum { value = 1 }; };
// The toolkit declares this function from sm_80 on.
template <class T, class = int> struct Old { enum { value = Watched<_typeobject>::value }; };
template <class T> struct Old<T, decltype((void)__reduce_add_sync(T(), T()), 0)> { enum { value = 0 }; };
__global__ void fill(int* out) { *out = Old<unsigned>::value; }
"""


def test_each_python_gets_the_device_code_of_its_own_text(nvcc):
    nvcc.write("k.cu", WATCHES_PYTHON)
    flags = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (75, 80, 86, 90)]
    earlier = nvcc(*flags, python="3.11")
    assert nvcc(*flags) == nvcc(*flags, plain=True) != earlier


@pytest.mark.parametrize("program", ["gcc", "nvcc"])
def test_an_edit_under_a_system_include_folder(nvcc, program, tmp_path_factory):
    system = tmp_path_factory.mktemp("outside")
    source = {"gcc": "h.c", "nvcc": "k.cu"}[program]
    nvcc.write("h.c", "#include <value.h>\nchar value = kValue;\n")
    nvcc.write("k.cu", "#include <Python.h>\n#include <value.h>\n__global__ void f(int* o) { *o = kValue; }")
    # A test may not write to /usr/include, but it can reach its own folder by way of it.
    flags = [f"-I/usr/include/../..{system}", *(TARGETS[:2] if program == "nvcc" else [])]
    (system / "value.h").write_text("enum { kValue = 1 };\n")
    before = nvcc(*flags, program=program, source=source)
    (system / "value.h").write_text("enum { kValue = 2 };\n")
    after = nvcc(*flags, program=program, source=source)
    assert after == nvcc(*flags, program=program, source=source, plain=True) != before


@pytest.mark.parametrize(
    ("program", "source", "cuda"),
    [("gcc", "h.c", "12.4"), ("g++", "h.cpp", "13.0"), ("nvcc", "k.cu", "13.0")],
)
@pytest.mark.parametrize("branch", ["#ifdef", "#ifndef"])
def test_a_branch_that_a_target_pragma_decides(nvcc, program, source, cuda, branch):
    """Before gcc 14, which CUDA 12.4 cannot use, the C compiler and `gcc -E` take different branches."""
    lead = f'#pragma GCC target("avx2")\n{branch} __AVX2__\n#include "one.h"\n#endif\nchar last = 9;\n'
    nvcc.write(source, lead)
    flags = TARGETS[:1] if program == "nvcc" else []
    for value in (1, 2):
        nvcc.write("one.h", f"char value = {value};\n")
        nvcc(*flags, program=program, source=source, cuda=cuda)
    cached = nvcc.section(".data")
    nvcc(*flags, program=program, source=source, cuda=cuda, plain=True)
    assert cached == nvcc.section(".data")


def test_a_precompiled_header_is_not_passed_over(nvcc):
    nvcc.write("h.c", '#include "value.h"\nchar value = VALUE;\n')
    nvcc.write("value.h", "#define VALUE 9\n")
    for value in (1, 2):
        nvcc.write("other.h", f"#define VALUE {value}\n")
        nvcc.run("gcc", "-x", "c-header", "other.h", "-o", "value.h.gch")
        assert nvcc(program="gcc", source="h.c") == bytes([value])


@pytest.mark.parametrize(("program", "source"), [("gcc", "h.c"), ("nvcc", "k.cu")])
def test_a_probe_to_dev_null_leaves_no_empty_object(nvcc, program, source):
    nvcc.write("h.c", "char probed = 7;\n")
    nvcc.write("k.cu", "__global__ void probed(int* out) { *out = 7; }\n")
    flags = TARGETS[:1] if program == "nvcc" else []
    nvcc.run(program, nvcc.python_headers(), "-c", source, "-o", "/dev/null", *flags)
    assert nvcc(*flags, program=program, source=source) == nvcc(
        *flags, program=program, source=source, plain=True
    )


def test_columns_in_debug_data_are_an_input(nvcc):
    lines = []
    for gap in (" ", "      "):
        nvcc.write("h.c", f"int twice(int n) {{{gap}return 2 * n; }}\n")
        nvcc("-g", program="gcc", source="h.c")
        lines.append(nvcc.section(".debug_line"))
    assert lines[0] != lines[1]


def test_the_whole_object_is_that_of_nvcc_itself(nvcc):
    nvcc("-Ilate", *TARGETS[:2])
    ours = (nvcc.folder / "out.o").read_bytes()
    # With --keep, nvcc leaves its process id out of the object.
    nvcc("-Ilate", *TARGETS[:2], "--keep", plain=True)
    assert ours == (nvcc.folder / "out.o").read_bytes()


@pytest.mark.parametrize("cuda", ["12.4", "13.0"])
def test_cmake_learns_from_cached_probes_what_it_learns_from_nvcc_itself(nvcc, cuda):
    nvcc.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.26)\nproject(probed LANGUAGES CUDA)\n")
    learnt = []
    for run in ("plain", "cold", "warm"):
        shutil.rmtree(nvcc.folder / "build", ignore_errors=True)
        nvcc.run("cmake", "-GNinja", "-Bbuild", cuda=cuda, plain=run == "plain")
        (found,) = nvcc.folder.glob("build/CMakeFiles/*/CMakeCUDACompiler.cmake")
        learnt.append(found.read_text())
    assert learnt == [learnt[0]] * 3
    assert set(nvcc.steps) == {"reused"}
