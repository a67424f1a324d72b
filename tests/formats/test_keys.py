"""Keys, specs and hashes that locks and manifests hold. If one changes, users' wheels turn stale."""

import pytest
from released import FOLDER, copy_project, recorded

from wheelforge.matrix.load import load_plan
from wheelforge.plan.digest import settings_digest
from wheelforge.project.sources.tree import source_digest
from wheelforge.toolchain import specs
from wheelforge.toolchain.lock import Lock, pypi_key


def stored_values(cell):
    environments = specs.environments_of(cell)
    return {
        "settings": settings_digest(cell),
        "label": cell.local_label,
        "conda keys": sorted(each.key for each in environments if each is not environments.extras),
        "pypi keys": [pypi_key(cell, role) for role in ("repair", "build", "test")],
        "compiler specs": specs.compiler_specs(cell.toolkit, cell.platform, cell.libraries),
        "python specs": environments.python.specs,
        "cuobjdump specs": environments.cuobjdump.specs,
        "image specs": environments.image.specs,
    }


def test_cells_keep_their_ids_settings_lock_keys_and_specs():
    cells = load_plan(FOLDER / "every_field.yaml").cells
    assert {cell.id: stored_values(cell) for cell in cells} == recorded("every_field.json")


def test_a_stored_lock_still_holds_what_is_asked_for():
    lock = Lock(FOLDER / "project" / "matrix.lock", "frozen")
    for cell in load_plan(FOLDER / "project").cells:
        environments = specs.environments_of(cell)
        pins = {each.name: lock.conda(each.key, each.specs, pytest.fail).pins for each in environments}
        assert [name for name in pins if not pins[name]] == ["extras"]
        assert lock.pypi(pypi_key(cell, "repair"), specs.REPAIR_TOOLS, pytest.fail).pins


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
