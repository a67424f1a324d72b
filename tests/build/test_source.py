import io
import tarfile

import pytest
from projects import commit_all, git, tiny_project

from wheelforge.build.source import copy_source, read_source
from wheelforge.errors import InputError
from wheelforge.matrix.load import load_plan

OWN = {"k.cu", "module.cpp", "setup.py", "tiny/__init__.py"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "own cache"))
    return tiny_project(tmp_path)


def source(project):
    return read_source(load_plan(project.folder), project.wheelhouse)


@pytest.mark.parametrize("in_git", [False, True])
def test_results_and_debris_are_not_source(project, in_git):
    if in_git:
        commit_all(project.folder)
    before = source(project).digest
    debris = "matrix.lock wheelhouse/x build/lib/a.py build/notes tiny/_C.abi3.so tiny/__pycache__/a.pyc"
    debris += " env/pyvenv.cfg env/lib/a.py out/CMakeCache.txt out/a.h old/a.whl old/a.whl.manifest.json"
    for name in debris.split():
        project.write(name, "")
    assert (set(source(project).files), source(project).digest) == (OWN, before)


def test_content_mode_and_what_a_link_leads_to_change_the_hash(project, tmp_path):
    (tmp_path / "outside.h").write_text("1")
    (project.folder / "linked.h").symlink_to(tmp_path / "outside.h")
    digests = [source(project).digest]
    for change in (
        lambda: (tmp_path / "outside.h").write_text("2"),
        lambda: (project.folder / "k.cu").chmod(0o755),
        lambda: project.write("k.cu", "other"),
    ):
        change()
        digests.append(source(project).digest)
    assert len(set(digests)) == 4


def test_the_copy_of_a_subfolder_has_gits_view_without_its_settings(project, tmp_path):
    (tmp_path / ".gitignore").write_text("cache\nown cache\ncopy*\n")
    project.write("matrix.lock", "old")
    commit_all(tmp_path)
    git(tmp_path, "tag", "v2")
    git(tmp_path, "config", "http.extraheader", "AUTHORIZATION: token")
    project.write("matrix.lock", "new")
    copy_source(source(project), tmp_path / "copy")
    assert git(tmp_path / "copy", "describe", "--tags", "--dirty") == "v2\n"
    assert "token" not in (tmp_path / "copy/.git/config").read_text()

    project.write("added.py", "")
    git(project.folder, "add", "added.py")
    copy_source(source(project), tmp_path / "copy2")
    assert git(tmp_path / "copy2", "describe", "--tags", "--dirty") == "v2-dirty\n"


def test_a_submodules_files_are_source(project):
    project.write("third/lib.h", "")
    commit_all(project.folder / "third")
    commit_all(project.folder)
    assert set(source(project).files) == {*OWN, "third/lib.h"}


def test_an_edit_between_hashing_and_copying_is_refused(project, tmp_path):
    hashed = source(project)
    project.write("k.cu", "edited")
    with pytest.raises(InputError, match="changed while"):
        copy_source(hashed, tmp_path / "copy")


def test_no_member_of_an_sdist_is_written_outside(project, tmp_path):
    with tarfile.open(project.folder / "x.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../../../../escaped"), io.BytesIO())
    project.write("matrix.yaml", "project: x.tar.gz\ncuda: 13.0\npython: 3.12\nsm: [80]\n")
    with pytest.raises(InputError, match="not an sdist"):
        source(project)
    assert list(tmp_path.rglob("escaped")) == []
