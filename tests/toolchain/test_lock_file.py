"""Reading and extending the lock file."""

import pytest

from wheelforge.support.errors import InputError
from wheelforge.toolchain.lock import CondaEntry, Lock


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
