"""`init` and `build` alone on sdists from PyPI. `nox -s real_projects` runs these."""

import pytest
from projects import Project, cache_with_downloads, member

pytestmark = [pytest.mark.slow, pytest.mark.toolchain]
# The first matrix has more targets, which only multiply the time.
NARROWED = "extends: first.yaml\ncuda: 13.0\npython: 3.12\nsm: [86, 90]\n"


@pytest.mark.parametrize(
    ("release", "uses_torch"),
    [("cuda-kernels==0.2.0", False), ("torchsort==0.1.10", True), ("causal-conv1d==1.7.0", True)],
)
def test_the_first_matrix_builds_for_the_asked_targets(tmp_path, release, uses_torch):
    project = Project(tmp_path, cache_with_downloads(tmp_path / "cache"))
    project.run("init", release, "-m", "first.yaml").passed()
    project.write("matrix.yaml", NARROWED)
    cell = project.build(engine="auto").passed().cell
    verdicts = {gpu: found["verdict"] for gpu, found in cell["check"]["gpus"].items()}
    assert verdicts == {"8.6": "native", "9.0": "native"}
    (wheel,) = project.wheels
    assert (b"Requires-Dist: torch==2.11." in member(wheel, "/METADATA")) == uses_torch
