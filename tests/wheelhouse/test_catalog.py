"""A catalog follows its folder, whoever changes that."""

import matrices
import pytest
from release_wheels import wheel_for

from wheelforge.wheelhouse.catalog import Catalog
from wheelforge.wheelhouse.folder import built_wheels_in
from wheelforge.wheelhouse.publish import publish, withdraw


@pytest.fixture
def catalog(tmp_path):
    return Catalog(tmp_path / "output", lambda manifest: [manifest.source, *manifest.cells])


def built(tmp_path, source, version):
    wheel_for(tmp_path / source, matrices.cell(), source=source, version=version, code=b"not read")
    return built_wheels_in(tmp_path / source)[0]


def sources(catalog, *conditions):
    return [wheel.manifest.source for wheel in catalog.wheels(*conditions)]


def test_only_the_wheels_asked_for_are_given_and_withdrawn(catalog, tmp_path):
    assert sources(catalog) == []
    for source, version in (("a", "1"), ("b", "2"), ("c", "3")):
        publish(built(tmp_path, source, version), catalog, lambda manifest: False)
    assert sources(catalog, ["a", "c"], [matrices.cell().id]) == ["a", "c"]
    assert sources(catalog, ["a"], ["another cell"]) == []
    withdraw(catalog, lambda wheel: True, print, [["a"]])
    assert sources(catalog) == ["b", "c"]


def test_what_another_run_adds_or_replaces_is_found(catalog, tmp_path):
    publish(built(tmp_path, "a", "1"), catalog, lambda manifest: False)
    assert sources(catalog, ["b", "c"]) == []
    for source, version in (("b", "1"), ("c", "2")):
        publish(built(tmp_path, source, version), catalog.folder, lambda manifest: False)
    assert sources(catalog, ["b", "c"]) == ["b", "c"]
