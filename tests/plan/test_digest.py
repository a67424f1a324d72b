"""The settings digest, which stored manifests hold."""

import dataclasses

import pytest
from matrices import cell

from wheelforge.plan.cell import Cell
from wheelforge.plan.digest import settings_digest

CANNOT_CHANGE_THE_WHEEL = {"python", "timeout", "job_memory", "bundle"}


@pytest.mark.parametrize("field", [field.name for field in dataclasses.fields(Cell)])
def test_each_field_of_a_cell_counts_unless_it_cannot_change_the_wheel(field):
    changed = dataclasses.replace(cell(), **{field: ("other",)})
    is_same = settings_digest(changed) == settings_digest(cell())
    assert is_same == (field in CANNOT_CHANGE_THE_WHEEL)


def test_an_empty_key_is_the_same_as_none():
    assert settings_digest(cell(prebuilt="[]")) == settings_digest(cell())


def test_importing_nothing_differs_from_importing_all():
    assert settings_digest(cell(imports="[]")) != settings_digest(cell())


def test_prebuilt_adds_up_over_overrides():
    planned = cell(prebuilt="mylib/lib/libvendor*.so", overrides="[{when: {sm: default}, prebuilt: ['*.a']}]")
    assert planned.prebuilt == ("mylib/lib/libvendor*.so", "*.a")
