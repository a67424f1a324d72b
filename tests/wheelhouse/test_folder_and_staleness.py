"""Publishing to a folder, listing it, and comparing a manifest with today's inputs."""

import dataclasses
import json

import matrices
import pytest
from release_wheels import wheel_for

from wheelforge.support.versioned import NewerFormatError
from wheelforge.wheelhouse.folder import built_wheels_in, find_wheels, missing_wheels
from wheelforge.wheelhouse.manifest import manifest_path
from wheelforge.wheelhouse.publish import publish, withdraw
from wheelforge.wheelhouse.released import STATE_FILE
from wheelforge.wheelhouse.staleness import changed_inputs

CELL = matrices.cell()


@pytest.fixture
def built(tmp_path):
    wheel_for(tmp_path / "built", CELL, source="source", code=b"not read")
    (found,) = built_wheels_in(tmp_path / "built")
    return found


@pytest.fixture
def published(built, tmp_path):
    return publish(built, tmp_path / "output", lambda manifest: True)


@pytest.mark.parametrize("name", ["source", "file_order", "settings", "lock", "context"])
def test_each_changed_input_is_named(built, name):
    today = {"source": "source", "file_order": "order", "lock": "lock", "context": "context"}
    manifest = built.manifest.model_copy(update=today)
    assert changed_inputs(manifest, cells=[CELL], **today) == []
    assert changed_inputs(manifest.model_copy(update={name: "other"}), cells=[CELL], **today) == [name]


def test_what_describes_the_building_machine_is_compared_only_on_request(built):
    manifest = built.manifest.model_copy(update={"context": "elsewhere", "file_order": "elsewhere"})
    assert changed_inputs(manifest, source="source", cells=[CELL]) == []


def test_every_cell_of_a_wheel_must_keep_its_settings(built):
    edited = dataclasses.replace(CELL, test="pytest")
    assert changed_inputs(built.manifest, source="source", cells=[CELL, edited]) == ["settings"]


def test_publishing_leaves_the_wheel_and_its_manifest_and_no_draft(built, published):
    folder = published.wheel.parent
    (folder / "left-by-a-killed-run.wheelforge.part").touch()
    publish(built, folder, lambda manifest: True)
    assert sorted(folder.iterdir()) == [published.wheel, manifest_path(published.wheel)]
    assert published.is_intact()


def test_a_manifest_without_its_wheel_is_noticed(published):
    assert missing_wheels(published.wheel.parent) == []
    published.wheel.unlink()
    assert missing_wheels(published.wheel.parent) == [published.wheel]


def test_a_newer_manifest_is_neither_replaced_nor_removed(built, published):
    folder = published.wheel.parent
    manifest_path(published.wheel).write_text('{"version": 2}')
    with pytest.raises(NewerFormatError):
        publish(built, folder, lambda manifest: True)
    with pytest.raises(NewerFormatError):
        withdraw(folder, lambda wheel: True, print)
    assert manifest_path(published.wheel).read_text() == '{"version": 2}'
    (found,) = find_wheels(folder)
    assert "needs a newer wheelforge" in found.fault


def test_an_outdated_wheel_stays_if_an_index_lists_it(published):
    folder = published.wheel.parent
    listing = {"file": published.wheel.name, "url": published.wheel.name, "sha256": published.manifest.sha256}
    (folder / STATE_FILE).write_text(json.dumps({"version": 1, "wheels": [listing]}))
    withdraw(folder, lambda wheel: True, print)
    assert published.is_intact()
    assert built_wheels_in(folder) == []
    assert find_wheels(folder) == []
