"""Values that users hold in manifests and locks. If one changes, their wheels turn stale."""

import pytest
from released import FOLDER, copy_project, recorded

from wheelforge.matrix.load import load_plan
from wheelforge.project.sources.tree import source_digest
from wheelforge.toolchain import specs
from wheelforge.toolchain.lock import Lock, conda_key, conda_roles, pypi_key


def stored_values(cell):
    return {
        "label": cell.local_label,
        "conda keys": sorted(conda_key(cell, role) for role in conda_roles(cell)),
        "pypi keys": [pypi_key(cell, role) for role in ("repair", "build", "test")],
        "compiler specs": specs.compiler_specs(cell.toolkit, cell.platform, cell.libraries),
        "python specs": specs.python_specs(cell.python),
        "cuobjdump specs": specs.cuobjdump_specs(cell.toolkit),
        "image specs": specs.image_specs(cell.platform),
    }


def test_cells_keep_their_ids_lock_keys_and_specs():
    cells = load_plan(FOLDER / "every_field.yaml").cells
    stored = recorded("every_field.json")
    for values in stored.values():
        del values["settings"]
    assert {cell.id: stored_values(cell) for cell in cells} == stored


@pytest.mark.parametrize(
    ("table", "key", "requires"),
    [
        ("conda", "x86_64/tools", specs.TOOLS),
        ("conda", "x86_64/old-runtime", specs.OLD_RUNTIME),
        ("pypi", "x86_64/repair", specs.REPAIR_TOOLS),
    ],
)
def test_a_stored_lock_still_holds_what_is_asked_for(table, key, requires):
    assert recorded("project/matrix.lock")[table][key]["requires"] == list(requires)


def test_the_lock_digest():
    plan, manifest = load_plan(FOLDER / "project"), recorded("manifest.json")
    (builder,) = (cell for cell in plan.cells if cell.id == next(iter(manifest["cells"])))
    assert Lock(FOLDER / "project" / "matrix.lock").digest(builder) == manifest["lock"]


def test_the_source_digest(tmp_path):
    project = copy_project(tmp_path / "project")
    assert source_digest(load_plan(project), project / "wheelhouse") == recorded("manifest.json")["source"]


def test_the_source_digest_of_programs_links_and_debris(tmp_path):
    project = copy_project(tmp_path / "project")
    (project / "configure").write_text("#!/bin/sh\n")
    (project / "configure").chmod(0o755)
    (project / "älias.cu").symlink_to("kernels.cu")
    (project / "build").mkdir()
    (project / "build" / "kernels.o").write_text("debris")
    expected = "646fc5c43910f6b18787a75ec1ebf926624ad37858020e7cd9b3410cfab94e72"
    assert source_digest(load_plan(project), project / "wheelhouse") == expected
