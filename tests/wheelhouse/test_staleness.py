"""Comparing manifests with a plan and with today's inputs."""

from pathlib import Path

import pytest
from matrices import plan

from wheelforge.plan.bundle import bundles_of
from wheelforge.plan.digest import settings_digest
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.manifest import Manifest
from wheelforge.wheelhouse.staleness import CurrentInputs, changes_since

MATRIX = "cuda: [12.6, 13.0]\npython: [3.11, 3.12]\nsm: [80]\n"
PLAN = plan(MATRIX)
BUNDLED = plan(f"{MATRIX}bundle: [cuda]\n")
TODAY = CurrentInputs("source", lambda cell: "lock", lambda each: list(each.host_inputs), "order", "context")


def wheel(*cells, **fields):
    """A wheel that is current for these cells, unless `fields` say otherwise."""
    current = {"source": "source", "file_order": "order", "lock": "lock", "context": "context"}
    current |= {"settings": settings_digest(cells[0]), "bundle": list(cells[0].bundle)}
    manifest = Manifest.model_construct(cells={cell.id: "" for cell in cells}, **current | fields)
    return BuiltWheel(Path(cells[0].id), manifest)


def merged(bundle, **last_build):
    *others, last = bundle.cells
    builds = [*(wheel(cell).manifest for cell in others), wheel(last, **last_build).manifest]
    return wheel(*bundle.cells, settings=bundle.settings, builds=builds)


def changes(built, planned=PLAN, inputs=TODAY, cells=None):
    return [change.kind for change in changes_since(built.manifest, planned, cells or planned.cells, inputs)]


@pytest.mark.parametrize("name", ["source", "file_order", "settings", "lock", "context", "host_inputs"])
def test_each_changed_input_is_named(name):
    assert changes(wheel(PLAN.cells[0])) == []
    assert changes(wheel(PLAN.cells[0], **{name: "other"})) == [name]


def test_what_is_not_known_is_not_compared():
    built = wheel(PLAN.cells[0], context="other", file_order="other", lock="other", host_inputs={"/a": ""})
    assert changes(built, inputs=CurrentInputs("source")) == []


def test_every_cell_of_a_wheel_must_keep_its_settings():
    edited = plan(MATRIX + "overrides: [{when: {python: 3.12}, test: pytest}]\n")
    assert changes(wheel(*PLAN.cells[:2]), edited) == ["settings"]


def test_the_cell_that_compiled_a_wheel_must_still_exist():
    assert changes(wheel(*PLAN.cells[:2]), plan(MATRIX.replace("3.11, ", ""))) == ["builder"]


def test_a_cells_wheel_is_outdated_once_bundle_is_added_or_removed():
    assert changes(wheel(PLAN.cells[0]), BUNDLED) == ["bundle_added_or_removed"]
    assert changes(wheel(BUNDLED.cells[0]), PLAN) == ["bundle_added_or_removed"]


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        (f"{MATRIX}bundle: [cuda]\n", []),
        (MATRIX, ["bundle_removed"]),
        (f"{MATRIX}bundle: [cuda]\nlabel: none\n", ["bundle_settings"]),
        (f"{MATRIX}bundle: [cuda]\n".replace("12.6,", "12.6, 12.9,"), ["bundle_builds"]),
    ],
)
def test_a_bundle_must_be_merged_as_planned(matrix, expected):
    assert changes(merged(bundles_of(BUNDLED.cells)[0]), plan(matrix)) == expected


def test_a_bundle_is_outdated_with_any_build_but_a_context_is_only_its_own_cells():
    bundle = bundles_of(BUNDLED.cells)[0]
    first, last = bundle.cells
    assert changes(merged(bundle, lock="other"), BUNDLED, cells=[first]) == ["lock"]
    assert changes(merged(bundle, context="other"), BUNDLED, cells=[first]) == []
    assert changes(merged(bundle, context="other"), BUNDLED, cells=[last]) == ["context"]
