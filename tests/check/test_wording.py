"""What the check says of wheels that work in an unusual way, or for other GPUs."""

import os
import subprocess
import sys

import pytest
from binary_samples import entry, fatbin, ptx
from environments import Env, faults, kernels, library, report, run
from servers import write_wheel
from shared_libraries import cc, fake_driver

pytestmark = pytest.mark.integration  # gcc links the libraries.


def only_ptx():
    return fatbin(entry(ptx(), kind=1, sm=80))


def test_the_last_line_says_that_ptx_runs(tmp_path, capsys):
    path = tmp_path / "k.fatbin"
    path.write_bytes(only_ptx())
    code, out, _ = run(capsys, path, "--gpu", "H100")
    assert code == 1
    assert "The code runs" in out.splitlines()[-1]
    assert "--allow-jit" in out.splitlines()[-1]
    assert "The code runs" not in run(capsys, path, "--gpu", "H100,T4")[1]


def test_an_environments_driver_has_its_reason(tmp_path, capsys):
    env = Env(tmp_path / "env")
    env.install("ops", {"ops/k.fatbin": only_ptx()})
    assert "is needed by ops (PTX on 9.0)" in run(capsys, "--env", env.prefix, "--gpu", "H100")[1]


@pytest.mark.parametrize(
    ("python", "builds", "fails"),
    [("cp314", ["314"], True), ("cp314", ["314", "314t"], False), ("cp312", ["312"], False)],
)
def test_a_wheel_without_an_abi_also_installs_without_the_gil(tmp_path, capsys, python, builds, fails):
    module = library(defines=("PyInit__C",), code=kernels(90))
    files = {f"m/_C.cpython-{each}-x86_64-linux-gnu.so": module for each in builds}
    wheel = write_wheel(tmp_path, "m", "1.0", files=files).rename(
        tmp_path / f"m-1.0-{python}-none-linux_x86_64.whl"
    )
    assert ((None, "error", "python-tag") in faults(report(capsys, wheel))) == fails


def test_the_drivers_error_804_names_forward_compatibility(tmp_path):
    variables = {"LD_LIBRARY_PATH": str(fake_driver(tmp_path)), "FAKE_ERROR": "804", "FAKE_CUDA": "12090"}
    command = [sys.executable, "-m", "wheelforge", "check", __file__, "--gpu", "local"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert (done.returncode, "forward compatibility" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ('__attribute__((section(".hip_fatbin"), used)) const char code[] = "x";', "for AMD GPUs"),
        ('const char *header = ".version %d.%d\\n.target sm_%d\\n";', "at run time"),
        ('const char *text = "needs .target sm_80 or higher";', "FORCE_CUDA"),
    ],
)
def test_why_a_library_has_no_kernels(tmp_path, capsys, source, said):
    cc(tmp_path / "libm.so", source, "-shared")
    code, out, _ = run(capsys, tmp_path / "libm.so", "--gpu", "H100")
    assert (code, said in out, "FORCE_CUDA" in out) == (1, True, said == "FORCE_CUDA")
