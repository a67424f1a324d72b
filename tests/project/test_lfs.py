"""A file in Git LFS reaches the build as its content, or the build is refused."""

import shutil
import zipfile

import pytest
from projects import MATRIX, Project, commit_all, git

from wheelforge.matrix.load import load_plan
from wheelforge.project.sources.lfs import require_no_pointer_in
from wheelforge.project.sources.staging import copy_source
from wheelforge.project.sources.tree import read_source
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.toolchain.lock import Lock

pytestmark = pytest.mark.integration


@pytest.fixture
def upstream(tmp_path, monkeypatch, git_lfs):
    """Only this repository has git-lfs enabled, so its clones get pointers."""
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    project = Project(tmp_path / "upstream", tmp_path / "cache")
    project.write("setup.py", "")
    project.write("matrix.yaml", MATRIX)
    project.write("pkg/weights.bin", "the content")
    git(project.folder, "init")
    git(project.folder, "lfs", "install", "--local")
    git(project.folder, "lfs", "track", "*.bin")
    commit_all(project.folder)
    git(project.folder, "tag", "v1.0")
    git(tmp_path, "clone", "upstream", "clone")
    Project(tmp_path / "farm", project.cache).write("matrix.yaml", f"project: {{git: ../upstream}}\n{MATRIX}")
    return project


def source(folder):
    return read_source(load_plan(folder), folder / "wheelhouse", lock=Lock(folder / "matrix.lock"))


def staged_content(folder):
    copy = folder.with_name("copy")
    copy_source(source(folder), copy)
    assert git(copy, "describe", "--tags", "--dirty") == "v1.0\n"
    return (copy / "pkg/weights.bin").read_text()


def test_a_checkout_with_pointers_is_refused_until_the_advice_is_followed(upstream, tmp_path):
    with pytest.raises(InputError, match=r"(?s)pkg/weights.bin.*git lfs install && git lfs pull"):
        source(tmp_path / "clone")
    git(tmp_path / "clone", "lfs", "install")
    git(tmp_path / "clone", "lfs", "pull")
    assert staged_content(tmp_path / "clone") == "the content"


def test_a_git_source_gets_the_content_without_git_lfs_being_enabled(upstream, tmp_path):
    assert staged_content(tmp_path / "farm") == "the content"


def test_a_git_source_is_refused_without_git_lfs(upstream, tmp_path, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "git-lfs" else which(name))
    with pytest.raises(UnavailableError, match=r"pkg/weights\.bin.*Install git-lfs"):
        source(tmp_path / "farm")


def test_a_git_source_is_refused_if_its_server_lacks_the_content(upstream, tmp_path):
    shutil.rmtree(upstream.folder / ".git/lfs/objects")
    with pytest.raises(UnavailableError, match="git lfs pull failed"):
        source(tmp_path / "farm")


def test_an_excluded_file_is_fetched_once_it_is_wanted(upstream, tmp_path):
    git(tmp_path, "config", "--global", "lfs.fetchexclude", "docs, pkg")
    for folder in ("clone", "farm"):
        assert list(source(tmp_path / folder).lfs_pointers) == ["pkg/weights.bin"]
    (tmp_path / "settings").unlink()
    assert staged_content(tmp_path / "farm") == "the content"


def test_a_pointer_that_git_lfs_does_not_manage_is_a_plain_file(upstream, tmp_path):
    shutil.copy(tmp_path / "clone/pkg/weights.bin", upstream.folder / "sample.txt")
    commit_all(upstream.folder)
    tree = source(upstream.folder)
    assert "sample.txt" in tree.files


def test_an_archives_pointer_must_not_reach_the_wheel(upstream, tmp_path):
    shutil.rmtree(tmp_path / "clone/.git")
    pointers = source(tmp_path / "clone").lfs_pointers
    with zipfile.ZipFile(tmp_path / "x.whl", "w") as wheel:
        wheel.writestr("pkg/other.txt", f"oid sha256:{'0' * 64}")
    require_no_pointer_in(tmp_path / "x.whl", pointers)
    with zipfile.ZipFile(tmp_path / "x.whl", "a") as wheel:
        wheel.writestr("pkg/_C.so", b"\x7fELF" + (tmp_path / "clone/pkg/weights.bin").read_bytes())
    with pytest.raises(InputError, match=r"pkg/_C\.so holds the Git LFS pointer pkg/weights\.bin"):
        require_no_pointer_in(tmp_path / "x.whl", pointers)


def test_the_workflow_fetches_large_files_where_there_are_any(upstream):
    """Elsewhere `lfs: true` would fail on a runner that lacks git-lfs."""
    workflow = upstream.folder / ".github/workflows/wheels.yml"
    upstream.run("ci", "init").passed()
    assert "\n          lfs: true\n" in workflow.read_text()
    git(upstream.folder, "rm", ".gitattributes")
    upstream.run("ci", "init", "--force").passed()
    assert "lfs:" not in workflow.read_text()
