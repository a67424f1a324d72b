import io
import os
import shutil
import tarfile
import time
from pathlib import Path

import pytest
from projects import MATRIX, commit_all, git, tiny_project

from wheelforge.matrix.load import load_plan
from wheelforge.project.sources import sdist
from wheelforge.project.sources.staging import copy_source
from wheelforge.project.sources.tree import read_source
from wheelforge.support import file_digests
from wheelforge.support.errors import InputError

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
    debris += " obj/k.cu.o module.o"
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


def test_the_hash_that_manifests_store_keeps_its_value(project, tmp_path):
    folder = tmp_path / "pinned"
    (folder / "src").mkdir(parents=True)
    for name, text in {
        "setup.py": "",
        "src/ø.cu": "kernel",
        "run": "#!/bin/sh",
        "matrix.yaml": MATRIX,
    }.items():
        (folder / name).write_text(text)
    (folder / "run").chmod(0o755)
    (folder / "link").symlink_to("src")
    assert (
        read_source(load_plan(folder), folder / "wheelhouse").digest
        == "47759ad0480a630fe1f018aa059c0f0a7df9c7a0285e811964ab82c4c8e32ab8"
    )


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are read for their hash."""
    names, read = [], file_digests.file_digest
    monkeypatch.setattr(file_digests, "file_digest", lambda path: names.append(path.name) or read(path))
    return names


@pytest.mark.parametrize("in_place", [True, False])
def test_only_a_changed_file_is_read_again_even_with_its_old_size_and_time(
    project, reads, monkeypatch, in_place
):
    monkeypatch.setattr(file_digests, "SETTLING_NS", 0)
    kernel = project.folder / "k.cu"
    time.sleep(0.02)
    before, status = source(project).digest, kernel.stat()
    reads.clear()
    assert (source(project).digest, reads) == (before, [])
    edited = kernel if in_place else project.folder / "draft"
    edited.write_text(kernel.read_text().replace("41", "42"))
    os.utime(edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    edited.replace(kernel)
    assert source(project).digest != before
    assert reads == ["k.cu"]


def test_the_hash_of_a_file_just_written_is_not_remembered(project, reads, monkeypatch):
    monkeypatch.setattr(file_digests, "SETTLING_NS", 600 * 10**9)
    source(project)
    source(project)
    assert reads.count("k.cu") == 2


def test_a_tracked_file_whose_name_is_not_utf8_is_source(project):
    name = os.fsdecode(b"gr\xf6\xdfe.h")
    project.write(name, "")
    commit_all(project.folder)
    assert name in source(project).files


def test_an_empty_submodule_of_a_downloaded_archive_is_found(project):
    project.write(".gitmodules", '[submodule "a"]\npath = third/a b\n[submodule "c"]\npath = third/c\n')
    project.write("third/c/lib.h", "")
    project.write("third/c/.gitmodules", '[submodule "d"]\npath = d\n')
    assert source(project).empty_submodules() == ["third/a b", "third/c/d"]


@pytest.mark.parametrize("damage", ["truncated", "no archive"])
def test_a_damaged_sdist_is_bad_input(project, tmp_path, damage):
    archive = Path(shutil.make_archive(tmp_path / "p-1", "gztar", project.folder.parent, project.folder.name))
    data = archive.read_bytes()
    archive.write_bytes(data[: len(data) // 2] if damage == "truncated" else b"<html>")
    with pytest.raises(InputError, match="sdist"):
        sdist.unpack(archive)


def test_an_archive_without_a_top_folder_is_bad_input(project, tmp_path):
    project.write("setup.py", "")
    archive = Path(shutil.make_archive(tmp_path / "p-1", "gztar", project.folder))
    with pytest.raises(InputError, match="needs one top folder"):
        sdist.unpack(archive)
