"""`bundle` and `label: variant` in the matrix."""

import pytest
from matrices import cells, matrix, plan, refusal

from wheelforge.plan.bundle import bundles_of
from wheelforge.plan.digest import settings_digest
from wheelforge.plan.farm import Farm, all_cells
from wheelforge.plan.view import plan_document, plan_json
from wheelforge.report import terminal

AXES = {"cuda": "[12.6, 13.0]", "torch": "[2.9.1, 2.11.0]"}


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ({"bundle": "[cuda]"}, [("torch2.9.1", "", ""), ("torch2.11.0", "", "")]),
        ({"bundle": "torch"}, [("cu126", "", ""), ("cu130", "", "")]),
        ({"bundle": "[torch, cuda]"}, [("", "", "")]),
        ({"bundle": "[torch, cuda]", "label": "name"}, [("", "", "")]),
        ({"bundle": "[torch]", "label": "name"}, [("", "-cu12", ""), ("", "-cu13", "")]),
        ({"bundle": "[torch]", "label": "variant"}, [("", "", "cu126"), ("", "", "cu130")]),
    ],
)
def test_the_label_loses_the_bundled_axes_and_the_cells_stay_as_they_were(keys, labels):
    bundled = cells(**AXES, **keys)
    assert [bundle.cells[0].release_label for bundle in bundles_of(bundled.values())] == labels
    for name, plain in cells(**AXES).items():
        assert settings_digest(bundled[name]) == settings_digest(plain)
        assert (bundled[name].local_label, bundled[name].name_suffix) == (plain.local_label, "")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"bundle": "[python]"}, "an axis to bundle"),
        ({"bundle": "[torch]"}, "the matrix has no torch"),
        ({"bundle": "[cuda]", "label": "variant"}, "bundle merges them"),
        ({"bundle": "[cuda]", "label": "none", **AXES}, "would share one file name"),
        (
            {"bundle": "[cuda]", "cuda": "[12.6, 13.0]", "overrides": "[{when: {cuda: 12}, label: none}]"},
            "the labels local and none",
        ),
    ],
)
def test_refusals(keys, message):
    assert message in str(refusal(matrix(**keys)))


def test_the_plan_shows_whole_bundles_for_the_chosen_cells():
    planned = plan(matrix(cuda="[12.6, 13.0]", python="[3.11, 3.12]", bundle="[cuda]"))
    cells = all_cells([planned])
    assert plan_json(Farm([planned], cells[:1]))["bundles"] == [
        {
            "id": "bundle-default-cp311",
            "cells": ["cu126-default-cp311", "cu130-default-cp311"],
            "builds": ["cu126", "cu130"],
        }
    ]
    assert "bundle-default-cp312  cu126 + cu130" in terminal.render(plan_document(Farm([planned], cells)))
