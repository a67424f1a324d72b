"""The cache never changes device code: each compile is held against plain nvcc's."""

import collections
import dataclasses
import os
import subprocess
import time

import pytest
from elftools.elf.elffile import ELFFile
from projects import tiny_project

from wheelforge.build.job import build_environment, matrix_environment
from wheelforge.build.provision import Provision
from wheelforge.build.session import Observer, Options, open_session
from wheelforge.matrix.load import load_plan
from wheelforge.toolchain.pypi import tell_headers_apart

pytestmark = pytest.mark.toolchain
TARGETS = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 86, 90)]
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
BINDING = """
#include <Python.h>
template <int N> __global__ void fill(int* out) { *out = N + VALUE; }
namespace {
void launch(int* out) { fill<1><<<1, 1>>>(out); }
PyObject* call(PyObject*, PyObject*) { launch(nullptr); BODY; Py_RETURN_NONE; }
PyMethodDef methods[] = {{"call", call, METH_NOARGS, nullptr}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, 0, methods};
}
PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory, tiny_lock):
    project = tiny_project(tmp_path_factory.mktemp("bench"), tiny_lock)
    project.write("matrix.yaml", "cuda: [12.4, 13.0]\npython: [3.11, 3.12]\nsm: [80]\n")
    plan = load_plan(project.folder)
    quiet = Observer(lambda *unused: None, lambda text: None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WHEELFORGE_CACHE", str(project.cache))
        with open_session(plan, Options(engine="local"), quiet) as session:
            yield session


class Compiler:
    def __init__(self, session, folder):
        self.session, self.folder = session, folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def __call__(self, *flags, cuda="13.0", python="3.12", cached=True, program="nvcc", source="k.cu", **env):
        (cell,) = [c for c in self.session.plan.cells if (str(c.cuda), c.python) == (cuda, python)]
        job = dataclasses.replace(self.session.job(cell), use_cache=cached)
        toolchain = Provision(job, self.session.lock, self.session.engine).toolchain()
        job.journal.write_text("")
        # A Python's prefix is laid out like a virtual environment, and nothing is imported here.
        full = build_environment(job, toolchain, toolchain.python, toolchain.python, self.folder)
        full |= matrix_environment(cell.variants[0]) | {"PATH": f"{full['PATH']}:/usr/bin:/bin", **env}
        include = f"-I{toolchain.python}/include/python{python}"
        command = [program, include, "-c", source, "-o", "out.o", *flags]
        done = subprocess.run(command, cwd=self.folder, env=full, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.said, self.steps = done.stderr, collections.Counter(event for event, _ in job.cache_uses())
        with (self.folder / "out.o").open("rb") as file:
            return ELFFile(file).get_section_by_name(".nv_fatbin" if program == "nvcc" else ".data").data()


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
    assert after == nvcc(*flags, cached=False) != before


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
    assert nvcc("-Ilate", *flags, **settings) == nvcc("-Ilate", *flags, cached=False, **settings) != before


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
    before = nvcc("-Ilate", TARGETS[1])
    nvcc.write(file, text)
    assert nvcc("-Ilate", TARGETS[1]) == nvcc("-Ilate", TARGETS[1], cached=False) != before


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


def test_a_file_that_includes_python_h_shares_its_device_code(nvcc):
    nvcc.write("k.cu", BINDING)
    flags = ("-DVALUE=5", "-DBODY=", *TARGETS)
    nvcc(*flags, python="3.11")
    shared = nvcc(*flags)
    assert nvcc.steps == {"reused": 6, "compiled": 2}, "only the host's two steps run again"
    assert shared == nvcc(*flags, cached=False)


@pytest.mark.parametrize(
    ("value", "body"),
    [
        pytest.param("(__CUDA_ARCH_OR_0 == 860 ? PY_MINOR_VERSION : 0)", "", id="a macro, for one target"),
        pytest.param("sizeof(PyHeapTypeObject)", "", id="a type"),
        pytest.param("kPad", "", id="a type, by way of a constant"),
        pytest.param("0", "other<PY_MINOR_VERSION>()", id="a kernel that only the binding instantiates"),
    ],
)
def test_device_code_that_depends_on_python_is_not_shared(nvcc, value, body):
    lead = f"""#include <Python.h>
        #ifdef __CUDA_ARCH__
        #define __CUDA_ARCH_OR_0 __CUDA_ARCH__
        #else
        #define __CUDA_ARCH_OR_0 0
        #endif
        #define VALUE {value}
        #define BODY {body}
        {"const int kPad = sizeof(PyHeapTypeObject);" if value == "kPad" else ""}
        template <int N> __global__ void fill(int* out);
        template <int N> void other() {{ fill<N><<<1, 1>>>(nullptr); }}
    """
    nvcc.write("k.cu", lead + BINDING)
    old = nvcc(*TARGETS[:2], python="3.11")
    assert nvcc(*TARGETS[:2]) == nvcc(*TARGETS[:2], cached=False) != old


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
    assert nvcc.steps["damaged"] == 5, "the four steps, and the list of them"


def test_a_file_without_public_symbols_is_reproducible(nvcc):
    nvcc.write("k.cu", "namespace { __global__ void hidden(int* out) { *out = 1; } }\n")
    first = nvcc(TARGETS[0])
    time.sleep(1)  # nvcc's own name for such a file holds the time, in seconds.
    nvcc.write("k.cu", "namespace { __global__ void hidden(int* out) { *out = 1; } }\nstruct Unused;\n")
    assert nvcc(TARGETS[0]) == first
    assert nvcc.steps["compiled"] > 0


def test_host_code_is_cached_but_not_past_incbin(nvcc):
    host = {"program": "gcc", "source": "h.c"}
    nvcc.write("h.c", "char value = 1;\n")
    nvcc(**host)
    assert (nvcc(**host), nvcc.steps) == (b"\1", {"reused": 1})
    nvcc.write("h.c", '__asm__(".data\\n.incbin \\"blob\\"");\n')
    for blob in ("a", "b"):
        nvcc.write("blob", blob)
        assert nvcc(**host) == blob.encode()
