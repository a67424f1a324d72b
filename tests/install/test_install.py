"""wheelforge as a user gets it: installed away from the checkout, which it must not need."""

import shutil
import subprocess
import sys

import pytest
import uv
from projects import ENGINES, ROOT, commit_all, tiny_project

from wheelforge.toolchain.conda import unlocked_environment

pytestmark = pytest.mark.toolchain


def run_uv(*words):
    done = subprocess.run([uv.find_uv_bin(), *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module", params=["wheel, lowest dependencies", "git address, newest Python"])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    source, venv = folder / "source", folder / "venv"
    for name in ("src", "docker"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if request.param.startswith("wheel"):
        run_uv("venv", f"--python={sys.executable}", venv)
        run_uv("build", "--wheel", f"--out-dir={folder}", source)
        lowest = ["--resolution=lowest-direct", f"--requirements={source}/pyproject.toml"]
        run_uv("pip", "install", f"--python={venv}", *lowest, *folder.glob("*.whl"))
    else:
        commit_all(source)
        run_uv("venv", f"--python={unlocked_environment(['python'])}/bin/python", venv)
        run_uv("pip", "install", f"--python={venv}", f"git+{source.as_uri()}")
    shutil.rmtree(source)
    return venv / "bin" / "wheelforge"


@pytest.mark.parametrize("engine", ENGINES)
def test_init_build_and_check(installed, engine, tmp_path):
    project = tiny_project(tmp_path)
    project.program, project.env = (installed,), {"PYTHONPATH": ""}
    (project.folder / "matrix.yaml").unlink()
    project.run("init").passed()
    project.build("--only", "cu130-*", engine=engine).passed()
    assert "native" in project.run("check", "--gpu", "H100", *project.wheels).passed().out
