"""`wheelforge tune` with the real compilers, and a stand-in for torch's tree of headers."""

import json

import pytest
from projects import MATRIX, MODULE, git
from servers import Server, serve
from torch_headers import HEADERS, HEAVY

pytestmark = pytest.mark.toolchain

SETUP = """\
import glob, importlib.util, subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
import sysconfig

include = importlib.util.find_spec("torch").submodule_search_locations[0] + "/include"
flags = ["-I" + include, "-I" + sysconfig.get_path("include"), "-Xcompiler=-fPIC"]
kernels = sorted(glob.glob("*.cu"))

class Build(build_ext):
    def run(self):
        for name in kernels:
            subprocess.check_call(["nvcc", *flags, "-c", name, "-o", name + ".o"])
        super().run()

extension = Extension(
    "tiny._C",
    sorted(glob.glob("*.cpp")),
    include_dirs=[include],
    extra_objects=[name + ".o" for name in kernels],
    libraries=["cudart_static", "rt"],
)
setup(name="tiny", version="1.0", packages=["tiny"], ext_modules=[extension], cmdclass={"build_ext": Build})
"""
KERNEL = """\
#include "ops.h"
namespace { __global__ void fill(int* out) { out[threadIdx.x] = 41; } }
torch::Tensor make(int* out) { fill<<<1, 1>>>(out); return torch::empty(); }
"""


@pytest.fixture
def project(tiny, tmp_path):
    """A kernel and a binding that share a header. The second torch has moved an operator's header."""
    with serve(tmp_path / "index") as index:
        channel = Server(index.folder / "cu130", f"{index.url}/cu130")
        for version in ("2.11.0+cu130", "2.12.0+cu130"):
            files = {
                "torch/__init__.py": f"__version__ = {version!r}\n",
                "torch/version.py": "cuda = '13.0'\n",
            }
            for name, text in HEADERS.items():
                if "2.12" in version:
                    name, text = (each.replace("ops/zeros", "ops/moved") for each in (name, text))
                files[f"torch/include/{name}"] = f"#pragma once\n{text}\n"
            channel.wheel("torch", version, files=files)
        tiny.write("matrix.yaml", f"{MATRIX}torch-index: {index.url}/{{cuda_tag}}\ntorch: 2.11\n")
        tiny.write("setup.py", SETUP)
        tiny.write("ops.h", f"#pragma once\n{HEAVY}torch::Tensor make(int* out);\n")
        tiny.write("k.cu", KERNEL)
        tiny.write("module.cpp", MODULE.replace("<Python.h>", '"ops.h"'))
        yield tiny


def tune(project, *words):
    result = json.loads(project.run("tune", "--json", "--engine", "local", *words).passed().out)
    return result, {file["path"]: file for file in result["files"]}


def changes(patch):
    """For each file, the lines that the patch removes and adds."""
    found = {}
    for line in patch.read_bytes().decode().split("\n"):
        if line.startswith("+++ "):
            lines = found[line.removeprefix("+++ b/")] = []
        elif line.startswith(("+", "-")) and not line.startswith("--- "):
            lines.append(line)
    return found


def edit_matrix(project, old, new):
    project.write("matrix.yaml", (project.folder / "matrix.yaml").read_text().replace(old, new))


def test_a_change_that_alters_a_kernel_is_refused_and_the_rest_is_offered(project):
    project.write("ops.h", f"#pragma once\n{HEAVY}torch::Tensor make(int* out);\n".replace("\n", "\r\n"))
    project.write(
        "altered.cu", HEAVY + "__global__ void wide(torch::Tensor* t) { *t = {at::Width<float>::value}; }\n"
    )
    before = {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}
    result, files = tune(project)

    patch = project.folder / "faster.patch"
    after = {
        path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file() and path != patch
    }
    assert after == before
    removed = "-" + HEAVY.strip()
    assert changes(patch) == {
        "module.cpp": ["+#include <torch/extension.h>"],
        "ops.h": [removed + "\r", "+#include <torch/types.h>\r"],
    }
    assert "the code of wide(…) changes for sm_80" in files["altered.cu"]["reason"]
    assert files["k.cu"]["once_for_all_pythons"] and files["k.cu"]["cpu_seconds"]["after"] > 0
    assert result["compared"]["kernels"] == 2
    git(project.folder, "apply", "--check", "faster.patch")


@pytest.mark.slow
def test_the_patch_serves_each_torch_and_passes_the_tests(project):
    edit_matrix(project, "torch: 2.11", "torch: [2.11, 2.12]\ntest: python {project}/lines.py")
    project.write("aten.cpp", HEAVY + "at::Tensor both() { return at::zeros(); }\n")
    project.write(
        "line.cpp", HEAVY + 'extern "C" int line() { return at::empty().requires_grad + __LINE__; }\n'
    )
    project.write("lines.py", "import ctypes, tiny\nassert ctypes.CDLL(tiny._C.__file__).line() == 2\n")
    result, files = tune(project, "--only", "*torch2.11")
    assert files["aten.cpp"]["headers"] == files["line.cpp"]["headers"] == ["torch/types.h"]
    assert len(result["also_built"]) == 1


@pytest.mark.slow
def test_a_subdirectory_with_a_patch_and_a_generated_header(project):
    for name in ("setup.py", "ops.h", "k.cu", "module.cpp", "tiny"):
        (project.folder / "ext").mkdir(exist_ok=True)
        (project.folder / name).rename(project.folder / "ext" / name)
    project.write("ext/made.cpp", '#include "made.h"\nat::Tensor made() { return {}; }\n')
    project.write(
        "first.patch", f"--- a/ext/ops.h\n+++ b/ext/ops.h\n@@ -1,2 +1,3 @@\n #pragma once\n+// New.\n {HEAVY}"
    )
    keys = f"before-build: echo '{HEAVY.strip()}' > made.h\n".replace("echo", '"echo').replace(
        ".h\n", '.h"\n'
    )
    keys += "project: {path: ., subdirectory: ext, patches: [first.patch]}\n"
    edit_matrix(project, "cuda: 13.0\n", f"cuda: 13.0\n{keys}")
    first, files = tune(project)
    assert files["ext/made.cpp"]["reason"] == "ext/made.h is generated, or lies outside the project"
    assert set(changes(project.folder / "faster.patch")) == {"ext/ops.h", "ext/module.cpp"}

    # Now each compiler step but the preprocessor comes from the cache, and still counts.
    second, _ = tune(project)
    assert second["cpu_seconds"]["before"] > first["cpu_seconds"]["before"] / 2

    edit_matrix(project, "first.patch", "first.patch, faster.patch")
    refused = project.run("tune", "--engine", "local")
    assert refused.code == 2 and "would come on top of it" in refused.err
    text = project.run("tune", "--engine", "local", "-o", "again.patch").passed().out
    assert "no patch, since there is nothing to gain" in text
    assert not (project.folder / "again.patch").exists()


@pytest.mark.slow
def test_a_project_without_torch_gets_no_patch(tiny):
    result, _ = tune(tiny)
    assert result["patch"] is None and "not built against torch" in result["message"]
    refused = tiny.run("tune", "-o", "setup.py")
    assert refused.code == 2 and "did not write it" in refused.err


@pytest.mark.slow
def test_a_project_that_fails_its_check_is_told_why(project):
    project.write("k.cu", '#include "ops.h"\n')
    refused = project.run("tune", "--engine", "local")
    assert refused.code == 1 and "fails without any patch" in refused.err
    assert "error[no-kernels]" in refused.err
