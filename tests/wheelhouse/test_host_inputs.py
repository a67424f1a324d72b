import os

import pytest

from wheelforge.wheelhouse import host_inputs


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    (host := tmp_path / "host").mkdir()
    (host / "file").write_text("one")
    (host / "link").symlink_to("file")
    return host


def same_size_and_time(path):
    status = path.stat()
    path.write_text("two")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def relink(path):
    path.unlink()
    path.symlink_to("other")


@pytest.mark.parametrize(
    ("name", "use", "edit", "fails_verify"),
    [
        ("file", "read", same_size_and_time, True),
        ("file", "read", lambda path: os.utime(path, (1, 1)), False),
        ("file", "read", lambda path: path.unlink(), False),
        ("file", "look", lambda path: path.write_text("longer"), True),
        ("file", "look", lambda path: path.chmod(0o755), False),
        ("new", "look", lambda path: path.touch(), True),
        ("", "list", lambda path: (path / "new").touch(), True),
        ("link", "look", lambda path: (relink(path), path.with_name("other").touch()), True),
    ],
)
def test_an_edit_that_the_build_could_see_is_a_change(host, name, use, edit, fails_verify):
    path = host / name
    recorded = host_inputs.describe({str(path): use})
    assert host_inputs.changed(recorded) == []
    edit(path)
    assert host_inputs.changed(recorded) == [str(path)]
    assert bool(host_inputs.edited(recorded, host_inputs.this_machine())) == fails_verify


def test_a_new_name_in_a_folder_that_was_not_listed_is_no_change(host):
    recorded = host_inputs.describe({str(host): "look"})
    (host / "new").touch()
    assert host_inputs.changed(recorded) == []


def test_another_machine_has_its_own_system_and_further_files(host):
    shell = os.path.realpath("/bin/sh")
    file = str(host / "file")
    recorded = {shell: "file 0", file: "file 0", str(host): "names 0", "/etc/passwd": "file 0"}
    assert host_inputs.edited(recorded, "elsewhere") == [file]
    assert host_inputs.edited(recorded, host_inputs.this_machine()) == [shell, file, str(host)]


def test_the_states_of_an_older_manifest_are_still_compared(host):
    (state,) = host_inputs.describe({str(host / "file"): "read"}).values()
    recorded = {str(host / "file"): " ".join(state.split()[:2]), str(host): "folder 0"}
    assert host_inputs.edited(recorded, "") == []
    (host / "file").write_text("two")
    assert host_inputs.edited(recorded, "") == [str(host / "file")]


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_masked_path_is_still_compared(host, monkeypatch, ending):
    secret = f"{host}{ending}"
    monkeypatch.setenv("SDK", secret)
    path = str(host / "file")
    name = host_inputs.masked(path, {"SDK": secret, "SHORT": "e"})
    assert name == "<$SDK>/file"
    recorded = {name: host_inputs.describe({path: "read"})[path]}
    assert host_inputs.changed(recorded) == []
    (host / "file").write_text("two")
    assert host_inputs.changed(recorded) == [name]
