import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from projects import ROOT

from differential import edits, summary
from differential.command import Build
from differential.compare import differences
from differential.project import render
from differential.runner import Result

LONG_RUN = [edits.generate(seed, edits.LENGTH) for seed in range(edits.PROJECTS)]
RISKIEST = [
    # What the binding's side of a file can do to its device code.
    "python,python-trait+specialisation+host-template+device-variable",
    # What a key can miss.
    "pragma-target,usr-include-header,python",
    # What only the kernel sees.
    "script-probe,ar-member,repair-library",
]


@pytest.mark.toolchain
def test_cached_wheels_equal_plain_ones_after_the_riskiest_edits(tmp_path):
    command = [sys.executable, "-m", "differential", "--workers=1"]
    command += [f"--script={script}" for script in RISKIEST]
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "TMPDIR": str(tmp_path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_seed_gives_the_same_edits_in_any_process():
    code = "from differential import edits; print([edits.generate(seed, 30) for seed in range(20)])"
    printed = set()
    for hash_seed in ("1", "2"):
        env = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PYTHONHASHSEED": hash_seed}
        printed.add(subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip())
    assert printed == {str([edits.generate(seed, 30) for seed in range(20)])}


def test_the_long_run_has_500_edits_that_change_something_and_every_kind():
    kinds = []
    for sequence in LONG_RUN:
        for before, edit in pairwise(sequence):
            if edit.state != before.state:
                kinds.append(edit.kinds[0])
    assert len(kinds) >= 500
    assert set(kinds) == set(edits.KINDS)


@pytest.mark.parametrize("kind", sorted(set(edits.KINDS) - {"undo", "revert"}))
def test_each_kind_changes_what_the_build_is_given(kind):
    def given(state):
        files = render(state, Path("/outside"))
        return files, state.cell, state.variables, state.commits, state.tags, state.generated_is_newer

    start, edit = edits.directed(0, [(kind,)])
    assert given(edit.state) != given(start.state)


@pytest.mark.parametrize("kind", ["undo", "revert"])
def test_an_edit_can_be_taken_back(kind):
    start, changed, restored = edits.directed(0, [("kernel",), (kind,)])
    assert restored.state == start.state != changed.state


def built(folder, text):
    folder.mkdir()
    with zipfile.ZipFile(folder / "tiny.whl", "w") as wheel:
        wheel.writestr(zipfile.ZipInfo("same.py"), "")
        wheel.writestr(zipfile.ZipInfo("value.py"), text)
    return Build(0, "", folder / "tiny.whl")


def test_a_differing_member_or_a_lone_failure_is_a_difference(tmp_path):
    one, again, two = built(tmp_path / "a", "1"), built(tmp_path / "b", "1"), built(tmp_path / "c", "2")
    failure = Build(3, "no such header")
    assert differences(one, again) == differences(failure, failure) == []
    assert differences(one, two) == ["value.py"]
    assert differences(one, failure) == ["exit code 0 cached, 3 plain", "no such header"]


def test_a_run_passes_only_if_it_built_wheels_from_the_cache_and_none_differed():
    hit = Result(("kernel",), "same", wheel_reused=False, steps_reused=1, steps_compiled=4)
    assert summary.objections([hit] * 10) == []
    assert "differ" in summary.objections([hit, replace(hit, verdict="different")])[0]
    assert "failed to build" in summary.objections([hit, replace(hit, verdict="both failed")])[0]
    assert "compiler cache" in summary.objections([replace(hit, steps_reused=0)] * 10)[0]
