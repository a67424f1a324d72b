"""A farm, built for real."""

import json
import shutil

import pytest
from projects import MATRIX, Project

pytestmark = [pytest.mark.toolchain, pytest.mark.slow]


def statuses(run):
    return {cell["matrix"]: cell["status"] for cell in json.loads(run.out)["cells"]}


def test_two_versions_share_an_output_folder_with_a_broken_matrix_and_a_clash(tiny, tmp_path):
    root = Project(tmp_path, tiny.cache)
    root.write("farm/base.yaml", MATRIX)

    def add(name, version):
        root.write(f"farm/{name}.yaml", f"extends: base.yaml\nproject: ../{version}/tiny\n")
        shutil.copy(tiny.folder / "matrix.lock", tmp_path / f"farm/{name}.lock")

    for name, version in (("old", "1.0"), ("new", "2.0")):
        tiny.setup(top=f"options['version'] = '{version}'")
        shutil.copytree(tiny.folder, tmp_path / version / "tiny")
        add(name, version)
    add("lost", "3.0")
    first = root.build("-m", "farm")
    assert (first.code, statuses(first)) == (2, {"new": "built", "old": "built"})
    assert len({cell["log"] for cell in json.loads(first.out)["cells"]}) == len(root.wheels) == 2

    (tmp_path / "farm/lost.yaml").unlink()
    add("twin", "1.0")
    second = root.build("-m", "farm")
    assert (second.code, statuses(second)) == (2, {"new": "reused", "old": "reused", "twin": "failed"})
    assert "both the matrices old and twin" in second.err

    (tmp_path / "farm/old.yaml").unlink()
    assert root.run("verify", "wheelhouse", "-m", "farm").code == 1
    assert statuses(root.build("-m", "farm").passed()) == {"new": "reused", "twin": "reused"}
    root.run("verify", "wheelhouse", "-m", "farm").passed()
