"""A cell without CUDA goes through the same steps. The matrix cannot ask for one yet."""

import dataclasses
import json
import zipfile

import pytest
from projects import MATRIX, Project, cache_with_downloads

from wheelforge.build.farm import build_farm
from wheelforge.build.session import Observer, Options
from wheelforge.matrix.load import load_plan
from wheelforge.plan.cell import BuildSpec
from wheelforge.plan.farm import Farm, all_cells
from wheelforge.release.verify import Demands, verify

pytestmark = pytest.mark.toolchain

MODULE = """\
#include <Python.h>
static PyObject* answer(PyObject* self, PyObject* unused) { return PyLong_FromLong(42); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", NULL, 0, methods};
PyMODINIT_FUNC PyInit__C(void) { return PyModuleDef_Init(&definition); }
"""
SETUP = """\
import os
from setuptools import Extension, setup
assert not {"CUDA_HOME", "CUDACXX"} & set(os.environ)
setup(name="plain", version="1.0", packages=["plain"], ext_modules=[Extension("plain._C", ["module.c"])])
"""


def test_a_c_extension_becomes_a_tested_cpu_wheel(tmp_path, monkeypatch):
    project = Project(tmp_path / "project", cache_with_downloads(tmp_path / "cache"))
    monkeypatch.setenv("WHEELFORGE_CACHE", str(project.cache))
    project.write("module.c", MODULE)
    project.write("setup.py", SETUP)
    project.write("plain/__init__.py", "")
    project.write(
        "matrix.yaml", MATRIX + "test: python -c 'from plain import _C; print(\"got\", _C.answer())'\n"
    )
    plan = load_plan(project.folder)
    cell = dataclasses.replace(plan.cells[0], cuda=None, build_specs=(BuildSpec(targets=(), env={}),))
    plans = [dataclasses.replace(plan, cells=(cell,))]
    farm = Farm(plans, all_cells(plans))

    def build():
        observer = Observer(lambda *unused: None, print)
        built = build_farm(farm, Options(project.wheelhouse, "local"), lambda _: observer, print, print)
        ((_, result),) = built.results
        return result

    result = build()
    assert result.status == "built", result.message
    assert project.wheels == [result.wheel]
    assert result.wheel.name.startswith("plain-1.0+cpu-cp312-cp312-manylinux")
    assert result.check.findings == ()
    assert "got 42" in result.log.read_text().splitlines()
    with zipfile.ZipFile(result.wheel) as wheel:
        assert b"Requires-Dist" not in wheel.read("plain-1.0+cpu.dist-info/METADATA")
    conda = json.loads((project.folder / "matrix.lock").read_bytes())["conda"]
    assert [pin for entry in conda.values() for pin in entry["pins"] if "/cuda-" in pin] == []

    assert build().status == "reused"
    assert verify(project.wheelhouse, farm, Demands()).problems == []
