"""git answers the build as it answers the user, however the checkout was made."""

import os
import shutil
import subprocess
import zipfile

import pytest
from projects import MATRIX, Project, commit_all, git

from wheelforge.matrix.load import load_plan
from wheelforge.project.sources.staging import copy_source
from wheelforge.project.sources.tree import read_source
from wheelforge.support.errors import InputError

pytestmark = pytest.mark.integration

QUESTIONS = (
    "diff-index --name-status HEAD",
    "describe --tags --long --dirty",
    "rev-parse --abbrev-ref HEAD",
    "rev-list --count HEAD",
    "ls-files --stage",
    "status --porcelain --untracked-files=no",
)


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    project = Project(tmp_path / "upstream", tmp_path / "cache")
    for name in ("setup.py", "pkg/__init__.py", "docs/page.md"):
        project.write(name, name)
    project.write("matrix.yaml", MATRIX)
    commit_all(project.folder)
    for text in ("second", "third"):
        project.write("docs/page.md", text)
        commit_all(project.folder)
    git(project.folder, "tag", "v1.0", "HEAD~")
    git(project.folder, "config", "uploadpack.allowFilter", "true")
    return project


def source(folder):
    return read_source(load_plan(folder), folder / "wheelhouse")


def staged(folder):
    """Copied once more, as for each build."""
    copy_source(source(folder), folder.with_name("snapshot"))
    return shutil.copytree(folder.with_name("snapshot"), folder.with_name("copy"), symlinks=True)


def answers(folder):
    return [git(folder, *question.split()) for question in QUESTIONS]


def add_submodule(project, path):
    library = Project(project.folder.with_name("library"), project.cache)
    library.write("library.h", "")
    commit_all(library.folder)
    git(library.folder, "tag", "lib-7")
    git(project.folder, "submodule", "add", "../library", path)
    commit_all(project.folder)


@pytest.mark.parametrize(
    "flags",
    ["--depth=2 --sparse --filter=blob:none", "--filter=tree:0", "--reference=upstream", "--branch=v1.0"],
)
def test_a_clone_of_each_kind_needs_nothing_but_itself(upstream, tmp_path, flags):
    git(tmp_path, "clone", *flags.split(), upstream.folder.as_uri(), "clone")
    git(tmp_path / "clone", "status")
    expected = answers(tmp_path / "clone")
    copy = staged(tmp_path / "clone")
    shutil.rmtree(upstream.folder)
    assert answers(copy) == expected


@pytest.mark.parametrize(
    "change",
    [
        "checkout --detach",
        "config core.abbrev 12",
        "update-index --split-index",
        "replace --graft HEAD~",
        "rm --cached docs/page.md",
        "mv docs/page.md docs/moved.md",
    ],
)
def test_the_state_of_the_checkout_is_copied_and_counts(upstream, change):
    before = repr(source(upstream.folder).repository)
    git(upstream.folder, *change.split())
    git(upstream.folder, "status")
    assert answers(staged(upstream.folder)) == answers(upstream.folder)
    assert (repr(source(upstream.folder).repository) == before) == ("split-index" in change)


def test_a_submodule_has_its_own_repository_whose_state_counts(upstream):
    add_submodule(upstream, "pkg/vendor")
    before = repr(source(upstream.folder).repository)
    git(upstream.folder / "pkg/vendor", "tag", "-am", "Release", "lib-8")
    assert repr(source(upstream.folder).repository) != before
    copy = staged(upstream.folder)
    assert git(copy / "pkg/vendor", "describe") == "lib-8\n"
    assert git(copy, "submodule", "status") == git(upstream.folder, "submodule", "status")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize("way", ["git config --global", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_COUNT"])
def test_another_users_checkout_works_after_gits_advice(upstream, tmp_path, monkeypatch, way):
    add_submodule(upstream, "pkg/vendor")
    expected = git(upstream.folder, "describe", "--tags", "--dirty")
    subprocess.run(["chown", "-R", "12345", upstream.folder], check=True)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with pytest.raises(InputError, match=r"git config --global --add safe\.directory"):
        source(upstream.folder)
    if way == "GIT_CONFIG_COUNT":
        monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
        monkeypatch.setenv("GIT_CONFIG_KEY_0", "safe.directory")
        monkeypatch.setenv("GIT_CONFIG_VALUE_0", str(upstream.folder))
    else:
        if way == "GIT_CONFIG_GLOBAL":
            monkeypatch.setenv(way, str(tmp_path / "settings"))
        git(tmp_path, "config", "--global", "--add", "safe.directory", str(upstream.folder))
    copy = staged(upstream.folder)
    assert (copy / "pkg/vendor/library.h").exists()
    assert git(copy, "describe", "--tags", "--dirty") == expected


def test_settings_in_variables_choose_the_files(upstream, tmp_path, monkeypatch):
    upstream.write("notes.txt", "")
    (tmp_path / "ignore").write_text("notes.txt\n")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", "core.excludesFile")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", str(tmp_path / "ignore"))
    assert "notes.txt" not in source(upstream.folder).files


def test_a_link_in_place_of_an_equal_file_changes_the_hash(upstream, tmp_path):
    before = source(upstream.folder).digest
    (upstream.folder / "docs/page.md").rename(tmp_path / "page.md")
    (upstream.folder / "docs/page.md").symlink_to(tmp_path / "page.md")
    assert source(upstream.folder).digest != before


def test_a_link_that_leaves_the_project_and_returns_is_whole(upstream):
    (upstream.folder / "round").symlink_to("../upstream/docs")
    copy = staged(upstream.folder)
    shutil.rmtree(upstream.folder)
    assert (copy / "round/page.md").read_text() == "third"


def test_a_zipped_sdist_keeps_its_programs_and_empty_folders(upstream):
    (upstream.folder / "setup.py").chmod(0o755)
    with zipfile.ZipFile(upstream.folder / "x.zip", "w") as archive:
        archive.write(upstream.folder / "setup.py", "x/setup.py")
        archive.mkdir("x/generated")
    upstream.write("matrix.yaml", f"project: x.zip\n{MATRIX}")
    copy = staged(upstream.folder)
    assert (copy / "setup.py").stat().st_mode & 0o100
    assert (copy / "generated").is_dir()
