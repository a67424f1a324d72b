import sys
import zipfile

import pytest

from staging import recipe
from staging.compare import differences, wheel_differences
from staging.recipe import Recipe

KNOWN_FAULTS = [
    Recipe("setuptools-scm", "clone", features=("nested submodule", "links outside")),
    Recipe("setuptools-scm", "sparse", "subfolder", features=("links in the checkout", "linked submodule")),
    Recipe("setuptools-scm", "sdist in a checkout"),
    Recipe("setuptools", "git source", "subdirectory", features=("submodule", "lfs")),
]
QUICK_SEEDS = (5, 24)


@pytest.mark.integration
@pytest.mark.usefixtures("git_lfs")
@pytest.mark.parametrize("tree", [*KNOWN_FAULTS, *map(recipe.generate, QUICK_SEEDS)], ids=str)
def test_the_staged_copy_builds_the_wheel_of_the_clean_checkout(tmp_path, tree):
    assert differences(tree, tmp_path, sys.executable) == []


def test_the_long_run_has_each_feature_and_layout_under_each_backend_and_each_form():
    trees = [recipe.generate(seed) for seed in range(recipe.TREES)]
    assert {tree.form for tree in trees} == set(recipe.FORMS)
    for backend in recipe.BACKENDS:
        own = [tree for tree in trees if tree.backend == backend]
        assert {tree.layout for tree in own} == set(recipe.LAYOUTS)
        features = {feature for tree in own for feature in tree.features}
        assert features >= set(recipe.FEATURES) - set(recipe.CHANGES)


def test_the_version_and_each_file_are_compared(tmp_path):
    wheels = {
        "p-1.whl": {"same": "", "text": "1", "more": ""},
        "p-2.whl": {"same": "", "text": "2", "data": ""},
    }
    for name, files in wheels.items():
        with zipfile.ZipFile(tmp_path / name, "w") as wheel:
            for member, text in files.items():
                wheel.writestr(member, text)
    found = wheel_differences(tmp_path / "p-1.whl", tmp_path / "p-2.whl")
    assert found == ["p-1.whl should be p-2.whl", "data is missing", "more is extra", "text differs"]
