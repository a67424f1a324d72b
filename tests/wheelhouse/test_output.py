"""Publishing to an output folder, and whose wheels are withdrawn from it."""

import dataclasses
import json

import matrices
import pytest
from release_wheels import wheel_for

from wheelforge.support.errors import InputError
from wheelforge.support.versioned import NewerFormatError
from wheelforge.wheelhouse.folder import STATE_FILE, built_wheels_in, find_wheels, missing_wheels
from wheelforge.wheelhouse.manifest import manifest_path
from wheelforge.wheelhouse.output import OutputFolder
from wheelforge.wheelhouse.ownership import Owner
from wheelforge.wheelhouse.staleness import CurrentInputs

PLAN = matrices.plan(matrices.matrix())
CELL = PLAN.cells[0]


@pytest.fixture
def output(tmp_path):
    return OutputFolder(tmp_path / "output")


@pytest.fixture
def owner_of(tmp_path, output):
    def owner_of(folder, pyproject=None):
        project = tmp_path / folder
        project.mkdir(parents=True, exist_ok=True)
        if pyproject:
            (project / "pyproject.toml").write_text(pyproject)
        return Owner.of(dataclasses.replace(PLAN, project=project), project, output.path)

    return owner_of


@pytest.fixture
def built_by(tmp_path):
    def built_by(owner, version="1"):
        folder = tmp_path / "built" / version
        wheel_for(folder, CELL, source="old", version=version, code=b"not read")
        return owner.sign(built_wheels_in(folder)[0]).with_fields(
            project=owner.declared_name or owner.folder_name
        )

    return built_by


@pytest.fixture
def owner(owner_of):
    return owner_of("mylib")


@pytest.fixture
def published(output, owner, built_by):
    return publish(output, built_by(owner))


def publish(output, built):
    return output.publish(built, lambda manifest: False)


def withdraw(output, owner, source="new"):
    """Return the wheels that are left."""
    output.withdraw_outdated(owner, [CELL], CurrentInputs(source), print)
    return built_wheels_in(output.path)


def test_only_an_outdated_wheel_is_withdrawn(output, owner, published):
    assert withdraw(output, owner, "old") == [published]
    assert withdraw(output, owner) == []
    assert list(output.path.iterdir()) == []


def test_a_wheel_that_waits_for_a_bundle_is_withdrawn_once_the_matrix_has_none(output, owner, built_by):
    publish(output.unmerged, built_by(owner).with_fields(bundle=["cuda"]))
    withdraw(output, owner, "old")
    assert built_wheels_in(output.unmerged.path) == []


def test_only_the_owners_wheels_are_read_and_withdrawn(output, owner_of, built_by):
    a, b = owner_of("a"), owner_of("b")
    of_a, of_b = publish(output, built_by(a, "1")), publish(output, built_by(b, "2"))
    assert output.candidates(a, [CELL]) == [of_a]
    assert output.candidates(a, [dataclasses.replace(CELL, python="3.99")]) == []
    assert withdraw(output, a) == [of_b]


def test_a_folder_of_the_same_name_is_another_project_until_it_gives_the_same_wheel(
    output, owner_of, published
):
    namesake = owner_of("elsewhere/mylib")
    assert withdraw(output, namesake) == [published]
    assert not namesake.owns(published, published.wheel.with_name("other-1-py3-none-any.whl"))
    assert namesake.owns(published, published.wheel.with_name("mylib-2-py3-none-any.whl"))


@pytest.mark.parametrize(
    ("folder", "pyproject", "is_owned"),
    [
        ("elsewhere/mylib", None, True),
        ("checkout", "[project]\nname = 'MyLib'", True),
        ("", "[project", True),
        ("other", None, False),
        ("other", "[project", False),
    ],
)
def test_a_manifest_that_names_no_owner_goes_by_its_project(
    output, published, owner_of, folder, pyproject, is_owned
):
    stored = published.manifest.model_dump(exclude={"origin", "matrix"})
    manifest_path(published.wheel).write_text(json.dumps(stored))
    left = withdraw(OutputFolder(output.path), owner_of(folder, pyproject))
    assert len(left) == (0 if is_owned else 1)


def test_what_another_run_adds_or_replaces_is_found(output, owner_of, built_by):
    a, b = owner_of("a"), owner_of("b")
    publish(output, built_by(a, "1"))
    assert output.candidates(b, [CELL]) == []
    of_b = [publish(OutputFolder(output.path), built_by(b, version)) for version in "12"]
    assert output.candidates(b, [CELL]) == of_b


def test_a_wheel_that_another_run_has_replaced_is_not_discarded(output, published):
    replaced = publish(OutputFolder(output.path), published.with_fields(source="new"))
    output.discard(published)
    assert built_wheels_in(output.path) == [replaced]
    output.discard(replaced)
    assert not output.path.exists()


def test_publishing_leaves_the_wheel_and_its_manifest_and_no_draft(output, owner, built_by, published):
    (output.path / "left-by-a-killed-run.wheelforge.part").touch()
    publish(OutputFolder(output.path), built_by(owner))
    assert sorted(output.path.iterdir()) == [published.wheel, manifest_path(published.wheel)]
    assert published.is_intact()


def test_a_wheel_that_was_withdrawn_meanwhile_gets_no_new_manifest(output, owner, published):
    withdraw(output, owner)
    with pytest.raises(InputError, match="was removed"):
        publish(output, published)
    assert list(output.path.iterdir()) == []


def test_a_manifest_without_its_wheel_is_noticed(output, published):
    assert missing_wheels(output.path) == []
    published.wheel.unlink()
    assert missing_wheels(output.path) == [published.wheel]


def test_a_newer_manifest_is_neither_replaced_nor_removed(output, owner, built_by, published):
    manifest_path(published.wheel).write_text('{"version": 2}')
    with pytest.raises(NewerFormatError):
        publish(output, built_by(owner))
    with pytest.raises(NewerFormatError):
        withdraw(output, owner)
    assert manifest_path(published.wheel).read_text() == '{"version": 2}'
    (found,) = find_wheels(output.path)
    assert "needs a newer wheelforge" in found.fault


def test_an_outdated_wheel_stays_if_a_site_lists_it(output, owner, published):
    listing = {"file": published.wheel.name, "url": published.wheel.name, "sha256": published.manifest.sha256}
    (output.path / STATE_FILE).write_text(json.dumps({"version": 1, "wheels": [listing]}))
    assert withdraw(output, owner) == []
    assert published.is_intact()
    assert find_wheels(output.path) == []
