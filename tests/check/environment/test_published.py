"""A real torch with its NVIDIA libraries, beside its own torchvision and beside another torch's."""

import json
import subprocess
import sys

import pytest
import uv
from environments import faults, messages

from wheelforge.support.folders import cache_folder

pytestmark = [pytest.mark.slow, pytest.mark.corpus]

# In a small process of its own, since a child's peak is never counted lower than its parent's.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def install(site, *words):
    command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--target", site, "--python", sys.executable]
    command += ["--python-version=3.12", "--python-platform=x86_64-manylinux_2_28"]
    subprocess.run([*command, "--cache-dir", cache_folder() / "wheels", *words], check=True)


def check(site):
    """The report, and the peak memory in bytes."""
    command = [sys.executable, "-m", "wheelforge", "check", "--env", site, "--gpu", "H100", "--json"]
    done = subprocess.run([sys.executable, "-c", MEASURE, *command], capture_output=True, check=True)
    return json.loads(done.stdout), int(done.stderr.split()[-1]) * 1024


def test_torch_with_torchvision(tmp_path):
    site = tmp_path / "site-packages"
    install(site, "torch==2.11.0", "torchvision==0.26.0")
    found, memory = check(site)
    assert [fault for fault in faults(found) if fault[1] == "error"] == []
    assert {"torch", "torchvision", "nvidia-cublas"} <= {file["name"] for file in found["files"]}
    assert memory < 400e6

    install(site, "--no-deps", "torchvision==0.24.0")
    found, _ = check(site)
    assert {fault for fault in faults(found) if fault[1] == "error"} == {
        ("torchvision", "error", "library-missing"),  # It is for CUDA 12, and this torch for 13.
        ("torchvision", "error", "requirement-unmet"),  # It asks for torch 2.9.
        ("torchvision", "error", "symbol-missing"),
    }
    assert "another torch than torch 2.11.0" in messages(found)
