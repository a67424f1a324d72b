"""A whole build of another's project: git, a submodule, a subdirectory, a patch and a version from tags."""

import shutil
from dataclasses import replace

import pytest
from projects import ENGINES, KERNEL, MATRIX, MODULE, commit_all, git, member

pytestmark = [pytest.mark.toolchain, pytest.mark.slow]

PYPROJECT = """\
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"

[tool.setuptools_scm]
root = "../.."

[tool.cibuildwheel]
before-build = "test -f {project}/kernels/fill.cuh && test -f {package}/setup.py"
test-command = "test -f {project}/kernels/fill.cuh && test -f {package}/setup.py"
"""
PATCH = """\
--- a/bindings/torch/tiny/__init__.py
+++ b/bindings/torch/tiny/__init__.py
@@ -1 +1,2 @@
 from tiny import _C
+PATCHED = True
"""
PROJECT = """\
project: {git: ../ops, ref: v1.2.0, subdirectory: bindings/torch, patches: fix.patch}
test: test -f {project}/../../kernels/fill.cuh
"""


def make_repository(tiny, folder):
    kernels = replace(tiny, folder=folder / "kernels")
    kernels.write("fill.cuh", KERNEL)
    commit_all(kernels.folder)
    package = replace(tiny, folder=folder / "ops/bindings/torch")
    package.write("k.cu", '#include "../../kernels/fill.cuh"\n')
    package.write("module.cpp", MODULE)
    package.write("tiny/__init__.py", "from tiny import _C\n")
    package.write("pyproject.toml", PYPROJECT)
    package.setup(
        top='options["version"] = None',
        before='subprocess.check_call(["git", "submodule", "update", "--init"])',
    )
    repository = folder / "ops"
    commit_all(repository)
    git(repository, "submodule", "add", "../kernels")
    commit_all(repository)
    git(repository, "tag", "-a", "v1.2.0", "-m", "Release")
    return repository


@pytest.mark.parametrize("engine", ENGINES)
def test_a_git_project_builds_as_locked_and_verifies_elsewhere(tiny, tmp_path, engine):
    repository = make_repository(tiny, tmp_path)
    tiny.write("matrix.yaml", MATRIX + PROJECT)
    tiny.write("fix.patch", PATCH)
    tiny.build(engine=engine).passed()
    (wheel,) = tiny.wheels
    assert wheel.name.startswith("tiny-1.2.0+cu130-")
    assert b"PATCHED" in member(wheel, "__init__.py")

    built = wheel.stat().st_mtime_ns
    shutil.rmtree(repository)
    tiny.build("--locked", engine=engine).passed()
    assert wheel.stat().st_mtime_ns == built
    shell = tiny.run("shell", "cu130-*", "--engine", engine, "-c", "grep PATCHED tiny/__init__.py")
    assert "PATCHED" in shell.passed().out

    elsewhere = replace(tiny, folder=tmp_path / "elsewhere/farm", cache=tmp_path / "elsewhere/cache")
    shutil.copytree(tiny.folder, elsewhere.folder)
    elsewhere.run("verify", "wheelhouse").passed()
    elsewhere.write("fix.patch", PATCH.replace("True", "False"))
    stale = elsewhere.run("verify", "wheelhouse")
    assert stale.code == 1
    assert "other source" in stale.out + stale.err
