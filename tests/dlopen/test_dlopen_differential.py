"""A short seeded run. `nox -s dlopen` is the long one."""

import pytest

from dlopen.compare import compare_seeds

pytestmark = pytest.mark.integration


def test_the_check_answers_as_dlopen_does(tmp_path):
    tally = compare_seeds(range(60), tmp_path.resolve())
    assert tally.disagreements == []
    for answer in ("ok", "cannot open shared", "undefined symbol", "version `"):
        assert tally.answers[answer] >= 10
