"""Real builds of bundles and variants."""

import os
import shutil
import subprocess
import sys

import pytest
import uv
from projects import ROOT, Project, cache_with_downloads
from shared_libraries import fake_driver

from wheelforge.support.folders import cache_folder
from wheelforge.toolchain.conda import unlocked_environment

pytestmark = [pytest.mark.toolchain, pytest.mark.slow]

MATRIX = "python: 3.12\nsm: [{sm: 70, when: {cuda: 12}}, 90]\n"
BOTH_WAYS = """
import glob, torch, torch_extension
[placeholder] = glob.glob(torch_extension.__path__[0] + "/_C*.so")
torch.ops.load_library(placeholder)
print(*{line.rpartition(".so.")[2] for line in open("/proc/self/maps") if "torch_extension/_C" in line})
"""


def statuses(run):
    return {name[:5]: cell["status"] for name, cell in run.passed().cells.items()}


def test_a_bundle_grows_cell_by_cell_and_is_never_left_stale(tiny):
    tiny.write("matrix.yaml", f"{MATRIX}cuda: 13.0\n")
    tiny.build().passed()
    tiny.write("matrix.yaml", f"{MATRIX}cuda: [12.6, 13.0]\nbundle: [cuda]\n")
    assert statuses(tiny.build("--only", "cu130-*")) == {"cu130": "reused"}
    assert (tiny.wheels, tiny.run("verify", "wheelhouse").code) == ([], 1)
    assert statuses(tiny.build("--only", "cu126-*")) == {"cu126": "built"}
    [wheel] = tiny.wheelhouse.rglob("*.whl")
    assert wheel.name.startswith("tiny-1.0-cp312")
    tiny.run("verify", "wheelhouse").passed()

    first = wheel.stat().st_ino, wheel.read_bytes()
    assert statuses(tiny.build()) == {"cu126": "reused", "cu130": "reused"}
    assert (wheel.stat().st_ino, wheel.read_bytes()) == first
    shutil.rmtree(tiny.wheelhouse)
    tiny.build().passed()
    assert wheel.read_bytes() == first[1]

    tiny.write(
        "k.cu", "#if __CUDACC_VER_MAJOR__ == 12\n#error\n#endif\n__global__ void k(int* x) { *x = 1; }"
    )
    assert tiny.build().code == 4
    assert list(tiny.wheelhouse.rglob("*.whl")) == []


def example(name, matrix, tmp_path):
    """The one wheel that an example gives."""
    folder = shutil.copytree(ROOT / "examples" / name, tmp_path / "project")
    project = Project(folder, cache_with_downloads(tmp_path / "cache"))
    project.write("matrix.yaml", matrix)
    project.build().passed()
    [wheel] = project.wheels
    return wheel


def test_the_root_example_loads_the_right_build_on_each_machine(tmp_path):
    wheel = example("basic", f"{MATRIX}cuda: [12.6, 13.0]\nbundle: [cuda]\n", tmp_path)
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    python = unlocked_environment(["python=3.12"]) / "bin/python"
    driver = fake_driver(tmp_path / "driver")

    def loaded(gpu, cuda, forced=""):
        env = {"PYTHONPATH": str(tmp_path / "site"), "WHEELFORGE_BUNDLE": forced, "CUDA_VISIBLE_DEVICES": ""}
        if cuda:
            env |= {"LD_LIBRARY_PATH": str(driver), "FAKE_GPUS": gpu, "FAKE_CUDA": cuda}
            env["CUDA_VISIBLE_DEVICES"] = "0"
        code = "import basic; print(*[line for line in open('/proc/self/maps') if '/basic/_C' in line][:1])"
        done = subprocess.run([python, "-c", code], env=env, capture_output=True, text=True)
        return done.stdout.strip().rpartition(".so.")[2] or done.stderr.partition("\nImportError: ")[2]

    assert loaded("90", "13000") == "cu130"
    assert loaded("90", "12020") == "cu126"  # an old driver
    assert loaded("70", "13000") == "cu126"  # a GPU that only CUDA 12 serves
    assert loaded(None, None) == "cu130"  # no driver
    assert loaded("90", "13000", forced="cu126") == "cu126"
    assert "Install an NVIDIA driver for CUDA 12.0 or later" in loaded("90", "11080")
    assert "cu126: CUDA 12.6, sm_70 sm_90" in loaded("86", "13000")


def test_an_old_driver_gets_the_build_that_nvcc_did_not_compress(tiny, tmp_path):
    tiny.setup(
        top='nvcc_flags = ["--compress-mode=size"] * (b"12.9" in subprocess.check_output(["nvcc", "-V"]))'
    )
    tiny.write(
        "matrix.yaml", "cuda: [12.6, 12.9]\npython: 3.11\nsm: [80, 90]\nbundle: [cuda]\nlayout: split\n"
    )
    tiny.build().passed()
    shutil.unpack_archive(tiny.wheels[0], tmp_path / "site", "zip")
    python = unlocked_environment(["python=3.11"]) / "bin/python"
    env = {"PYTHONPATH": str(tmp_path / "site"), "LD_LIBRARY_PATH": str(fake_driver(tmp_path / "driver"))}
    command = [python, "-c", "import tiny, _wheelforge_tiny as loader; print(loader.build(), end='')"]
    for cuda, build in (("12020", b"cu126"), ("12040", b"cu129")):
        assert subprocess.check_output(command, env=env | {"FAKE_GPUS": "90", "FAKE_CUDA": cuda}) == build


def test_a_variant_is_built_tested_and_reused(tiny):
    tiny.write("matrix.yaml", f"{MATRIX}cuda: 13.0\nlabel: variant\ntest: python -c 'import tiny'\n")
    assert tiny.build().passed().cell["wheel"].endswith("x86_64-cu130.whl")
    assert tiny.build().passed().cell["status"] == "reused"
    tiny.run("verify", "wheelhouse").passed()


@pytest.mark.torch
def test_pip_installs_one_wheel_beside_either_torch_and_no_third(tmp_path):
    matrix = "cuda: 13.0\ntorch: [2.11.0, 2.12.0]\npython: 3.12\nsm: [90]\nbundle: [torch]\nlabel: none\n"
    wheel = example("torch_extension", matrix, tmp_path)
    python = unlocked_environment(["python=3.12"]) / "bin/python"
    env = os.environ | {"UV_CACHE_DIR": str(cache_folder() / "wheels")}

    def pip_beside(torch, *options):
        """The constraint keeps pip from replacing the installed torch, which it would otherwise offer."""
        venv = tmp_path / torch
        subprocess.run([uv.find_uv_bin(), "venv", "--python", python, venv], check=True)
        install = [uv.find_uv_bin(), "pip", "install", "-p", venv, f"torch=={torch}", *options]
        subprocess.run(install, env=env, check=True)
        (venv / "keep.txt").write_text(f"torch=={torch}")
        pip = [sys.executable, "-m", "pip", "--python", venv, "install", "-c", venv / "keep.txt", wheel]
        return subprocess.run(pip, capture_output=True, text=True)

    for torch in ("2.11.0", "2.12.0"):
        done = pip_beside(torch)
        assert done.returncode == 0, done.stderr
        loaded = subprocess.check_output([tmp_path / torch / "bin/python", "-c", BOTH_WAYS], text=True)
        assert loaded.split() == [f"cu130-torch{torch}"]
    assert "ResolutionImpossible" in pip_beside("2.10.0", "--no-deps").stderr
