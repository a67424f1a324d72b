"""What a build keeps, removes and refuses in its output folder."""

import json
import shutil
import signal
import time

import pytest
from projects import Project, commit_all, finish, git, tiny_project

pytestmark = pytest.mark.toolchain
HANG = 'print("now hanging", flush=True)\ntime.sleep(600)'


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny_lock):
    project = tiny_project(tmp_path_factory.mktemp("built"), tiny_lock)
    project.build().passed()
    return project


@pytest.fixture
def built(original, tmp_path):
    """A project with its finished wheel, moved to another place."""
    project = tiny_project(tmp_path)
    shutil.copytree(original.folder, project.folder, dirs_exist_ok=True)
    shutil.copytree(original.cache / "compiler", project.cache / "compiler")
    return project


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_release_that_is_indexed_in_place_outlives_later_builds(built):
    built.run("index", "wheelhouse").passed()
    (first,) = built.wheels
    released = first.read_bytes()
    built.write("tiny/new.py", "")
    forgotten = built.build()
    assert (forgotten.code, "give the project a new version" in forgotten.err) == (2, True)
    assert "no wheel serves it" in built.run("verify", "wheelhouse").out

    built.setup(top="options['version'] = '1.1'")
    built.build().passed()
    assert first.read_bytes() == released
    built.run("verify", "wheelhouse").passed()
    built.run("index", "wheelhouse").passed()
    listed = json.loads((built.wheelhouse / "wheelforge-index.json").read_bytes())["wheels"]
    assert [wheel["file"] for wheel in listed] == [wheel.name for wheel in built.wheels]
    assert len(listed) == 2

    first.write_bytes(b"altered")
    assert built.run("verify", "wheelhouse").code == 1


def test_a_newer_manifest_is_refused_and_left_alone(built):
    (manifest,) = built.wheelhouse.glob("*.json")
    manifest.write_text('{"version": 2, "file": "as a later release may write it"}')
    before = contents(built.wheelhouse)
    run = built.build()
    assert (run.code, "needs a newer wheelforge" in run.err) == (2, True)
    assert contents(built.wheelhouse) == before


@pytest.mark.parametrize("name", [None, "tiny"])
def test_an_invalid_pyproject_leaves_no_outdated_wheel(built, name):
    if name:  # As if pyproject.toml had given it.
        (manifest,) = built.wheelhouse.glob("*.json")
        manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"project": name}))
    built.write("pyproject.toml", "[project")
    assert built.build().code == 2
    assert contents(built.wheelhouse) == {}


@pytest.mark.parametrize("change", ["source", "passed time"])
def test_a_signal_leaves_no_outdated_wheel(built, change):
    if change == "source":
        built.setup(before=HANG)
    else:
        built.env = {"SOURCE_DATE_EPOCH": "1700000000"}
    child = built.start("build", "--engine", "local")
    while not any("compiling" in log.read_text() for log in built.cache.glob("logs/*/*.log")):
        assert child.poll() is None, child.communicate()
        time.sleep(0.05)
    child.send_signal(signal.SIGTERM)
    assert finish(child, timeout=20).code == 143
    assert contents(built.wheelhouse) == {}


def test_a_project_in_a_folder_of_the_same_name_is_another_project(built, tmp_path):
    before = contents(built.wheelhouse)
    other = Project(shutil.copytree(built.folder, tmp_path / "other" / built.folder.name), built.cache)
    shutil.rmtree(other.wheelhouse)
    other.setup(top="options['name'] = 'other'")
    assert other.build("-o", built.wheelhouse).passed().cell["stale"] == "not built yet"
    assert contents(built.wheelhouse).items() > before.items()


def test_an_empty_submodule_is_named_when_the_build_fails(tiny, tmp_path):
    library = Project(tmp_path / "library", tiny.cache)
    library.write("lib.h", "")
    commit_all(library.folder)
    tiny.setup(before="open('third/lib/lib.h')")
    git(tiny.folder, "init", "-q")
    git(tiny.folder, "submodule", "add", "-q", str(library.folder), "third/lib")
    commit_all(tiny.folder)
    git(tmp_path, "clone", "-q", str(tiny.folder), "clone")
    run = Project(tmp_path / "clone", tiny.cache).build()
    assert run.code == 4
    assert "an empty submodule folder (third/lib)" in run.cell["message"]


def test_a_wheel_without_kernels_is_blamed_on_an_empty_submodule(tiny):
    tiny.write(".gitmodules", '[submodule "kernels"]\npath = third/kernels\n')
    tiny.write("k.cu", "")
    run = tiny.build()
    assert run.code == 1
    assert "an empty submodule folder (third/kernels)" in run.cell["message"]
