"""The repository's own matrix, as the README has it built."""

import json
import re
import shutil
import subprocess

import pytest
import toolkit
from projects import ROOT, Project, cache_with_downloads, member

pytestmark = pytest.mark.toolchain
PLANNED = {
    "cu126": {"elf": {"80", "86", "89", "90"}, "ptx": set()},
    "cu130": {"elf": {"80", "86", "89", "90", "100", "120"}, "ptx": {"120"}},
}


def checkout(folder):
    project = Project(folder / "checkout", cache_with_downloads(folder / "cache"))
    shutil.copytree(ROOT / "examples" / "basic", project.folder / "examples" / "basic")
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(ROOT / name, project.folder)
    return project


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = checkout(tmp_path_factory.mktemp("root"))
    return project, project.build("--locked", engine="docker").passed()


@pytest.mark.docker
def test_cuobjdump_shows_exactly_the_planned_targets(built, tmp_path):
    project, _ = built
    assert len(project.wheels) == 4
    for wheel in project.wheels:
        (tmp_path / "_C.so").write_bytes(member(wheel, ".so"))
        command = [toolkit.tool("13.0", "cuobjdump"), tmp_path / "_C.so"]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        found = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", listing)
        by_kind = {kind: {arch for each, arch in found if each == kind} for kind in ("elf", "ptx")}
        assert by_kind == PLANNED[re.search(r"cu\d+", wheel.name)[0]]


@pytest.mark.docker
def test_the_manifest_lists_kernels_by_target(built):
    manifest = json.loads(next(built[0].wheelhouse.glob("*cu126*cp312*.json")).read_text())
    (by_target,) = manifest["kernels"].values()
    assert {target: len(names) for target, names in by_target.items()} == dict.fromkeys(
        manifest["targets"], 3
    )
    assert manifest["toolchain"]["cuda-nvcc"].startswith("12.6.")


@pytest.mark.docker
def test_the_second_python_compiles_only_its_binding(built):
    assert built[1].cells["cu130-default-cp312"]["compiler_steps"]["compiled"] == 1


@pytest.mark.docker
@pytest.mark.parametrize("engine", [pytest.param("docker", marks=pytest.mark.slow), "local"])
def test_a_cold_build_in_another_folder_is_byte_identical(built, tmp_path, engine):
    again = checkout(tmp_path / "somewhere" / "else")
    again.build("--locked", "--only", "cu126-default-cp312", engine=engine).passed()
    (wheel,) = again.wheels
    assert wheel.read_bytes() == (built[0].wheelhouse / wheel.name).read_bytes()
