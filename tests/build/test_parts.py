"""Small parts of the build that need no toolchain."""

import pytest

from wheelforge.compiler.launcher.settings import Settings
from wheelforge.compiler.launcher.slots import JobSlots
from wheelforge.compiler.launcher.steps import run_directly
from wheelforge.compiler.launcher.threads import without_threads
from wheelforge.support import resources
from wheelforge.support.errors import InputError
from wheelforge.support.redaction import redact
from wheelforge.support.store import ensure_folder
from wheelforge.toolchain.lock import CondaEntry, Lock


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "1000"}),
        (
            "2:cpu:/a\n1:memory:/a",
            {
                "cpu/a/cpu.cfs_quota_us": "50000",
                "cpu/a/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
            },
        ),
    ],
)
def test_cgroup_limits_count(tmp_path, membership, files):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.available(tmp_path, tmp_path / "membership") == resources.Resources(cores=1, memory=1000)


def test_redaction():
    assert redact("https://me:p@ss@host/x, https://host/t/ab-12345678/c key", ["key!", "1"]) == (
        "https://***@host/x, https://host/t/***/c key"
    )


def test_a_damaged_folder_is_made_again(tmp_path):
    told = []

    def ensure():
        return ensure_folder(
            tmp_path / "env", lambda new: (new / "f").write_text("whole"), again=lambda: told.append(1)
        )

    (ensure() / "f").write_text("cut")
    assert ((ensure() / "f").read_text(), told) == ("whole", [1])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"version": 2}', "needs a newer wheelforge"),
        ("<<<<<<< HEAD", "is damaged"),
        ('{"conda": {"x": {"requires": [], "pins": {"../../x": "0"}}}}', "is damaged"),
    ],
)
def test_a_lock_that_cannot_be_read_is_refused(tmp_path, text, said):
    (tmp_path / "matrix.lock").write_text(text)
    with pytest.raises(InputError, match=said):
        Lock(tmp_path / "matrix.lock")


def test_a_lock_solves_once_and_keeps_what_another_run_added(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path))
    path, entry = tmp_path / "matrix.lock", CondaEntry(requires=[], pins={"noarch/a-1-0.conda": "0" * 64})
    for key, lock in {"one": Lock(path), "two": Lock(path)}.items():
        lock.conda(key, ["a"], lambda: entry)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert [Lock(path, "frozen").conda(key, ["a"], pytest.fail).pins for key in ("one", "two")] == [
        entry.pins
    ] * 2


@pytest.mark.parametrize(
    ("given", "kept"),
    [("--threads 4 -c", "-c"), ("-t0 -t=2 -t 8 --threads=3 a.cu", "a.cu"), ("-Xlinker --threads=4 -t",) * 2],
)
def test_a_projects_own_threads_are_dropped(given, kept):
    assert without_threads(given.split()) == kept.split()


def test_plain_nvcc_gets_a_thread_for_each_free_slot(tmp_path, capfd):
    for number in "012":
        (tmp_path / number).touch()
    settings = Settings(None, "", str(tmp_path), 3, "", {})
    with JobSlots(settings):
        run_directly(["echo"], settings, targets=9)
    run_directly(["echo"], settings, targets=1)
    assert capfd.readouterr().out == "--threads=2\n\n"
