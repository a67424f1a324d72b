"""The staged copy has the order of file times that the user's tree has, and no chance in it."""

import os
import shutil
import subprocess
import sys
import tarfile
import time
import zipfile

import pytest
from projects import MATRIX, Project, commit_all, git, tiny_project

import wheelforge
from wheelforge.build.session import Observer, Options, open_session
from wheelforge.matrix.load import load_plan
from wheelforge.project.sources.staging import copy_source
from wheelforge.project.sources.tree import read_source

MAKEFILE = "made.h: value.txt\n\tcp value.txt made.h\n"
QUIET = Observer(lambda *unused: None, lambda note: None)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "own cache"))
    project = tiny_project(tmp_path)
    project.write("Makefile", MAKEFILE)
    project.write("made.h", "old")
    time.sleep(0.02)
    project.write("value.txt", "new")
    return project


def staged(folder, copy):
    """By way of the tar format with which cibuildwheel fills a container."""
    copy_source(read_source(load_plan(folder), folder / "wheelhouse"), copy.with_suffix(".first"))
    archive = copy.with_suffix(".tar")
    subprocess.run(["tar", "--format=gnu", "-cf", archive, "-C", copy.with_suffix(".first"), "."], check=True)
    copy.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", copy], check=True)
    return copy


def times(copy):
    paths = [path for path in copy.rglob("*") if ".git" not in path.parts]
    return {str(path.relative_to(copy)): path.stat().st_mtime for path in paths}


def is_made_again(copy):
    found = times(copy)
    assert max(found.values()) <= time.time()
    return found["value.txt"] > found["made.h"]


def clone(folder, target):
    git(folder, "clone", "-q", "--recurse-submodules", str(folder), str(target))
    return target


@pytest.mark.parametrize("state", ["no git", "committed", "untracked", "future epoch"])
def test_old_output_is_older_than_its_source(project, tmp_path, monkeypatch, state):
    if state in ("committed", "untracked"):
        commit_all(project.folder)
    if state == "untracked":
        git(project.folder, "rm", "-q", "--cached", "made.h")
    if state == "future epoch":
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(int(time.time()) + 1000))
    assert is_made_again(staged(project.folder, tmp_path / "stale"))
    time.sleep(0.02)
    (project.folder / "made.h").touch()
    assert not is_made_again(staged(project.folder, tmp_path / "current"))


@pytest.mark.parametrize("change", ["edit", "touch", "pull"])
def test_a_change_right_after_cloning_counts(project, tmp_path, change):
    project.write("zz.txt", "")
    commit_all(project.folder)
    there = clone(project.folder, tmp_path / "clone")
    time.sleep(0.02)
    if change == "edit":
        (there / "value.txt").write_text("newer")
    elif change == "touch":
        (there / "value.txt").touch()
    else:
        project.write("value.txt", "newer")
        commit_all(project.folder)
        git(there, "pull", "-q")
    git(there, "status")
    assert is_made_again(staged(there, tmp_path / "copy"))


def test_two_fresh_clones_are_staged_alike(project, tmp_path):
    library = Project(tmp_path / "library", project.cache)
    for number in range(400):  # Enough for the clock to tick during a checkout.
        project.write(f"data/{number}.txt", "x" * 9000)
        library.write(f"{number}.h", "x" * 9000)
    commit_all(library.folder)
    git(project.folder, "init", "-q")
    git(project.folder, "submodule", "add", "-q", str(library.folder), "third")
    commit_all(project.folder)
    first, second = (times(staged(clone(project.folder, tmp_path / n), tmp_path / f"copy-{n}")) for n in "ab")
    assert first == second
    assert len(set(first.values())) <= 2


def test_times_that_only_reach_the_wheel_are_all_the_epoch(project, tmp_path):
    (project.folder / "Makefile").unlink()
    project.write("stamp.h", "const char* stamp = __TIMESTAMP__;")
    assert set(times(staged(project.folder, tmp_path / "copy")).values()) == {315532800}


@pytest.mark.parametrize("name", ["x.tar.gz", "x.zip"])
def test_an_sdist_keeps_its_order(project, tmp_path, name):
    os.utime(project.folder / "made.h", (10**9, 10**9))
    members = {project.folder / member: f"x/{member}" for member in ("value.txt", "made.h", "setup.py")}
    if name.endswith(".zip"):
        with zipfile.ZipFile(project.folder / name, "w") as archive:
            for path, member in members.items():
                archive.write(path, member)
    else:
        with tarfile.open(project.folder / name, "w:gz") as archive:
            for path, member in members.items():
                archive.add(path, member)
    project.write("matrix.yaml", f"project: {name}\n{MATRIX}")
    assert is_made_again(staged(project.folder, tmp_path / "copy"))


def context(folder):
    plan = load_plan(folder)
    with open_session(plan, Options(folder / "wheelhouse", "local"), QUIET) as session:
        return session.context(session.workspace(plan.cells[0]))


def test_all_that_git_describe_sees_is_in_the_context(project, tmp_path):
    (tmp_path / ".gitignore").write_text("cache\nown cache\n")
    (tmp_path / "README").write_text("")
    commit_all(tmp_path)
    git(tmp_path, "tag", "-am", "Nightly", "nightly")
    seen = [context(project.folder)]
    assert context(project.folder) == seen[0]
    for words in ("tag v1.1", "tag -fam Release v1.1", "checkout -qb release/2", "rm -q README"):
        git(tmp_path, *words.split())
        seen.append(context(project.folder))
    assert len(set(seen)) == 5


@pytest.mark.integration
@pytest.mark.parametrize("editable", [False, True])
def test_every_file_of_wheelforge_is_in_the_context(tmp_path, editable):
    package = shutil.copytree(wheelforge.__path__[0], tmp_path / "src" / "wheelforge")
    dockerfile = tmp_path / "docker/Dockerfile" if editable else package / "toolchain/Dockerfile"
    dockerfile.parent.mkdir(exist_ok=True)
    dockerfile.write_text("FROM scratch\n")
    code = "from wheelforge.build.session import _own_code; print(_own_code())"
    runner = Project(package.parent, tmp_path / "cache", program=(sys.executable, "-c", code))
    seen = {runner.run().passed().out}
    for path in (package / "plan/cell.py", dockerfile):
        path.write_text(path.read_text() + "# Another release\n")
        seen.add(runner.run().passed().out)
    assert len(seen) == 3
