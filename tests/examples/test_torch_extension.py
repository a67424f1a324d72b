"""The usual torch extension: a setup.py, and one file with both the kernel and `torch/extension.h`."""

import json
import shutil

import pytest
from projects import ROOT, Project, cache_with_downloads, member

pytestmark = [pytest.mark.toolchain, pytest.mark.torch]


def test_the_torch_axis_is_enough_and_the_wheel_is_reused(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "torch_extension", tmp_path / "project")
    project = Project(folder, cache_with_downloads(tmp_path / "cache"))
    # torch's own variable can spell neither of these targets.
    project.write("matrix.yaml", "cuda: 13.0\ntorch: 2.11.0\npython: 3.12\nsm: [compute_80, 100f]\n")
    project.build().passed()
    assert project.build().passed().cell["status"] == "reused"

    (wheel,) = project.wheels
    assert wheel.name.startswith("torch_extension-1.0+cu130.torch2.11.0-")
    assert b"Requires-Dist: torch==2.11.0" in member(wheel, "/METADATA")
    ((binary,),) = [
        file["binaries"] for file in json.loads(project.run("inspect", "--json", wheel).out)["files"]
    ]
    kernels = {name: found["kernels"] for name, found in binary["targets"].items()}
    assert kernels == {"compute_80": 2, "sm_100f": 2}
