"""Published frameworks: they must pass, and each extension module must load just if the check says so.

WHEELFORGE_TEST_ENVS names a folder in which the environments are kept between runs.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import uv
from environments import faults, report

from wheelforge.check.environment.find import find_installed
from wheelforge.check.environment.read import read_distributions
from wheelforge.check.loader.faults import faults_of
from wheelforge.check.loader.preloads import Loader, Package
from wheelforge.check.loader.system import this_machine
from wheelforge.support.folders import cache_folder

pytestmark = [pytest.mark.slow, pytest.mark.corpus]

# The code to run first, and the requirements. Two private modules of CuPy count on others' preloads.
ENVIRONMENTS = {
    "torch": ("import torch", ["torch==2.16.0", "numpy"]),
    "jax": ("import jax", ["jax[cuda13]==0.10.2"]),
    "cupy": (
        "import cupyx.cusolver; from cupy_backends.cuda.libs import nvrtc; nvrtc.getVersion()",
        ["cupy-cuda13x[ctk]==14.2.0"],
    ),
    "ort": ("import onnxruntime", ["onnxruntime-gpu[cuda,cudnn]==1.32.0"]),
    "vllm": ("import torch", ["vllm==0.36.0"]),
}
IMPORT_EACH = """
import importlib, json, os, sys
exec(sys.argv[1])
for module in sys.argv[2:]:
    if os.fork() == 0:
        try:
            # As in `from package import name`, where the package may first preload something.
            package, _, name = module.rpartition(".")
            __import__(package or name, fromlist=[name])
            importlib.import_module(module)
            error = ""
        except BaseException as raised:
            # A module may load, and then import another that does not.
            file = os.path.basename(getattr(raised, "path", None) or "")
            error = str(raised) if file.startswith(f"{name}.") else "in other code"
        os.write(1, f"\\nRESULT {json.dumps([module, error])}\\n".encode())
        os._exit(0)
    os.wait()
"""
LOADERS_WORDS = ("cannot open shared object", "undefined symbol", "not found (required by")


@pytest.fixture(params=ENVIRONMENTS, scope="module")
def prefix(request, tmp_path_factory):
    prefix = Path(os.environ.get("WHEELFORGE_TEST_ENVS") or tmp_path_factory.mktemp("envs"), request.param)
    if not prefix.exists():
        command = [uv.find_uv_bin(), "--quiet", "--cache-dir", cache_folder() / "wheels"]
        subprocess.run([*command, "venv", "--python", sys.executable, prefix], check=True)
        _, requirements = ENVIRONMENTS[request.param]
        subprocess.run([*command, "pip", "install", "--python", prefix, *requirements], check=True)
    return prefix


def test_a_healthy_environment_passes(prefix, capsys):
    found = report(capsys, "--env", prefix, "--gpu", "H100")
    assert [fault for fault in faults(found) if fault[1] == "error"] == []


def test_each_module_loads_as_the_check_says(prefix):
    environment = find_installed(str(prefix))
    loader = Loader(read_distributions(environment.distributions), this_machine(environment))
    expected = {}
    for distribution in environment.distributions:
        package = Package(distribution, loader)
        for library in package.libraries:
            if library.module:
                expected[library.module] = not faults_of(package.load(library), loader)

    command = [prefix / "bin/python", "-c", IMPORT_EACH, ENVIRONMENTS[prefix.name][0], *expected]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    errors = dict(json.loads(line.removeprefix("RESULT ")) for line in lines if line.startswith("RESULT "))
    real = {}
    for module, error in errors.items():
        # The check takes the driver for granted, and an error of Python's may come before any loading.
        if not error or (any(words in error for words in LOADERS_WORDS) and "libcuda.so" not in error):
            real[module] = not error
    print(f"{prefix.name}: {len(expected)} modules, {len(real)} compared, {sum(real.values())} load")
    assert len(real) > len(expected) / 2
    assert {module: errors[module] for module in real if real[module] != expected[module]} == {}
