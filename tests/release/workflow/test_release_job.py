"""The workflow's release job with the real gh, against a GitHub that fails."""

import os
import types

import pytest
import yaml
from actions_runner import Run
from fake_github import Releases, fake_github

from wheelforge.matrix.load import load_farm
from wheelforge.release.workflow.generate import Workflow, render_workflow
from wheelforge.toolchain.conda import unlocked_environment

pytestmark = pytest.mark.toolchain

FILES = ["a-1+cu129.whl", "a-1+cu129.whl.metadata", "a-1+cu130.whl", "wheelforge-index.json"]


@pytest.fixture
def github(tmp_path):
    return Releases(tmp_path / "web", "http://github.localhost")


@pytest.fixture
def release(tmp_path, github):
    """Runs the job, and returns its log if it failed."""
    (tmp_path / "sleep").symlink_to("/bin/true")
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text("{cuda: 12.9, python: 3.12, sm: 80}")
    workflow = yaml.safe_load(render_workflow(Workflow(), load_farm(matrix), tmp_path))
    verified = {"verify": [types.SimpleNamespace(failed=False, outputs={})]}
    del workflow["jobs"]["verify"]["needs"]

    def run(tag="v1", changed=()):
        job = Run(workflow, tmp_path, tag, tmp_path, tmp_path, env, jobs=dict(verified))
        job.artifact("verified").mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (job.artifact("verified") / name).write_text("other" if name in changed else name)
        return job.start("release").failures()

    with fake_github(github) as variables:
        path = os.pathsep.join(map(str, [tmp_path, unlocked_environment(["gh"]) / "bin", "/usr/bin", "/bin"]))
        env = {**variables, "PATH": path, "HOME": str(tmp_path)}
        yield run


def state(github):
    (only,) = github.by_id.values()
    return only["draft"], sorted(asset["name"] for asset in only["assets"] if asset["state"] == "uploaded")


def test_each_kind_of_request_may_fail_once(github, release):
    failing = [("GET", "releases"), ("POST", "releases"), ("POST", FILES[2]), ("PATCH", "1")]

    def breaks(method, path, name):
        if failing[:1] == [(method, name or path.rpartition("/")[2])]:
            return failing.pop(0)
        return False

    github.breaks = breaks
    assert release() == ""
    assert failing == []
    assert state(github) == (False, FILES)
    assert sorted(github.uploads) == FILES
    assert github.uploads[-1] == "wheelforge-index.json"


def test_a_release_stays_a_draft_until_a_later_run_completes_it(github, release):
    github.breaks = lambda method, path, name: name == FILES[2]
    assert "HTTP" in release()
    assert state(github) == (True, FILES[:2])
    github.breaks = lambda method, path, name: False
    github.uploads.clear()
    assert release(changed=[FILES[0]]) == ""
    assert state(github) == (False, FILES)
    assert sorted(github.uploads) == [FILES[0], *FILES[2:]]


def test_a_published_wheel_is_never_replaced(github, release):
    github.create({"tag_name": "v1", "draft": False})  # As from GitHub's web page.
    assert release() == release() == ""
    assert f"::error::{FILES[2]} is already published with other content" in release(changed=FILES[1:])
    assert state(github) == (False, FILES)
    assert sorted(github.uploads) == FILES


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("v1.0rc1", True),
        ("v1.0.0-Beta.2", True),
        ("v1.0.post1.dev3", True),
        ("v1.0.post1", False),
        ("v1.0+1a2", False),
        ("v2026.1-cuda13", False),
    ],
)
def test_a_release_candidate_becomes_a_prerelease(github, release, tag, expected):
    assert release(tag) == ""
    (only,) = github.by_id.values()
    assert only["prerelease"] == expected
