"""The preprocessor is skipped only if it would give the same text. Each case is held against plain nvcc."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from compilers import TARGETS, Compiler

from wheelforge.build import tracer
from wheelforge.compiler.launcher.lookups import LOG_VARIABLE

pytestmark = pytest.mark.toolchain
KERNEL = "\n__global__ void fill(int* out) { *out = VALUE; }\n"
OPTIONAL = "#if __has_include({})\n#define VALUE 2\n#else\n#define VALUE 1\n#endif"
FLAGS = ("-Iearly", "-Ilate", TARGETS[0])


@pytest.fixture
def nvcc(bench, tmp_path):
    return Compiler(bench, tmp_path / "project")


def is_preprocessed(nvcc, *flags, **settings):
    """Compile, and say whether the preprocessor ran on the source."""
    nvcc(*FLAGS, *flags, profile=True, **settings)
    # The last is gcc's run on what cudafe++ has written.
    *of_source, _ = [step.cached for step in nvcc.journal.steps if step.step == "preprocess"]
    assert len(of_source) == 2
    return not all(of_source)


def change_is_seen(nvcc, change):
    before = nvcc(*FLAGS)
    assert not is_preprocessed(nvcc)
    change()
    return nvcc(*FLAGS) == nvcc(*FLAGS, plain=True) != before


@pytest.mark.parametrize("cuda", ["12.4", "13.0"])
def test_a_copy_of_the_project_is_not_preprocessed_again(nvcc, tmp_path, cuda):
    nvcc.write("late/value.h", "#warning of the header\n#define VALUE 1\n")
    nvcc.write("k.cu", "#include <value.h>" + KERNEL)
    flags = (f"-I{nvcc.folder}/late", "-MD", "-MF", "out.d")
    assert is_preprocessed(nvcc, *flags, cuda=cuda)
    first = (nvcc.folder / "out.o").read_bytes()

    nvcc.folder = shutil.move(nvcc.folder, tmp_path / "moved")
    flags = (f"-I{nvcc.folder}/late", *flags[1:])
    assert not is_preprocessed(nvcc, *flags, cuda=cuda, SOURCE_DATE_EPOCH="400000000")
    assert (nvcc.folder / "out.o").read_bytes() == first
    assert "late/value.h" in (nvcc.folder / "out.d").read_text()
    assert "of the header" in nvcc.said


@pytest.mark.parametrize(
    ("lead", "file"),
    [
        ("#include <value.h>", "late/value.h"),
        ("#include <value.h>", "early/value.h"),
        ('#include "value.h"', "value.h"),
        (OPTIONAL.format("<deep/new.h>"), "late/deep/new.h"),
        (OPTIONAL.format('"../outside.h"'), "../outside.h"),
        ("#define NAME(x) #x\n" + OPTIONAL.format("NAME(../made.h)"), "../made.h"),
    ],
)
def test_a_header_that_changes_or_appears(nvcc, lead, file):
    nvcc.write("late/value.h", "#define VALUE 1\n")
    nvcc.write("k.cu", lead + KERNEL)

    def write_with_the_same_size_and_time():
        status = (nvcc.folder / "late/value.h").stat()
        nvcc.write(file, "#define VALUE 2\n")
        os.utime(nvcc.folder / file, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert change_is_seen(nvcc, write_with_the_same_size_and_time)


def test_a_header_that_was_only_looked_for_goes(nvcc):
    nvcc.write("new.h", "")
    nvcc.write("k.cu", OPTIONAL.format('"new.h"') + KERNEL)
    assert change_is_seen(nvcc, (nvcc.folder / "new.h").unlink)


def test_twin_headers_become_one_for_pragma_once(nvcc):
    for seconds, name in enumerate(("a.h", "b.h")):
        nvcc.write(name, "#pragma once\n+ 1\n")
        os.utime(nvcc.folder / name, (seconds, seconds))
    nvcc.write("k.cu", 'const int VALUE = 0\n#include "a.h"\n#include "b.h"\n;' + KERNEL)
    assert change_is_seen(nvcc, lambda: os.utime(nvcc.folder / "b.h", (0, 0)))


@pytest.mark.parametrize("macro", ["__DATE__", "__TIME__", "JOINED(__TIME, STAMP__)"])
def test_a_text_with_a_time_is_always_made(nvcc, macro):
    nvcc.write("k.cu", f"#define JOINED(a, b) a##b\n#define VALUE {macro}[5]" + KERNEL)
    assert is_preprocessed(nvcc)
    assert is_preprocessed(nvcc)


def test_a_macro_with_the_projects_folder_is_no_stable_name(nvcc, tmp_path):
    nvcc.write(
        "k.cu", "#define TEXT(x) #x\n#define SIZE(x) sizeof TEXT(x)\n#define VALUE SIZE(ROOT)" + KERNEL
    )
    before = nvcc(*FLAGS, f"-DROOT={nvcc.folder}")
    nvcc.folder = shutil.move(nvcc.folder, tmp_path / "a-longer-name")
    assert nvcc(*FLAGS, f"-DROOT={nvcc.folder}") != before


def test_a_search_variable_is_an_input(nvcc):
    for value in (1, 2):
        nvcc.write(f"{value}/value.h", f"#define VALUE {value}\n")
    nvcc.write("k.cu", "#include <value.h>" + KERNEL)
    assert nvcc(*FLAGS, CPATH="1") != nvcc(*FLAGS, CPATH="2")


def test_a_later_step_that_must_run_gets_the_text(nvcc):
    nvcc.write("k.cu", "#define VALUE out[1] / 3" + KERNEL)
    nvcc(*FLAGS)
    assert nvcc(*FLAGS, "-Xcicc=-O1") == nvcc(*FLAGS, "-Xcicc=-O1", plain=True)
    nvcc(*FLAGS, "--keep")
    assert b"void fill" in (nvcc.folder / "k.cpp1.ii").read_bytes()


@pytest.mark.parametrize("cuda", ["12.4", "13.0"])
def test_the_log_has_each_path_that_the_kernel_was_asked_for(nvcc, tmp_path, cuda):
    nvcc.write("late/value.h", '#include_next <cstddef>\n#if __has_include("../no.h")\n#endif\n')
    nvcc.write("forced.h", "")
    nvcc.write("k.cpp", '#include "value.h"\n#include <vector>\n')
    ours, kernels = tmp_path / "ours", tmp_path / "kernels"
    ours.touch()
    kernels.touch()
    log = {"path": str(kernels), "pinned": [], "scratch": [], "copy": "/none", "project": "/none"}
    settings = json.dumps({"log": log | {"watched": [str(nvcc.folder)]}})
    logged = ["env", f"{LOG_VARIABLE}={ours}"]
    flags = ["-Iearly", "-Ilate", "-isystem", ".", "-include", "forced.h", "-E", "k.cpp", "-o", "/dev/null"]
    command = [sys.executable, "-m", "tracer", settings, *logged, "g++", *flags]
    nvcc.run(*command, cuda=cuda, plain=True, PYTHONPATH=str(Path(tracer.__file__).parents[1]))

    asked = {Path(json.loads(line)[1]) for line in kernels.read_text().splitlines()}
    assert {nvcc.folder / "no.h", nvcc.folder / "late/vector"} <= asked
    known = set()
    for record in ours.read_text().split("\0")[:-1]:
        path = (nvcc.folder / record.partition(" ")[2]).resolve()
        known.update([path, *path.parents])
    assert asked <= known
