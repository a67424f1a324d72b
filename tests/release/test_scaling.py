"""The work of `verify` grows in step with the folder. It is counted, not timed."""

import hashlib
import json
from pathlib import Path

from wheelforge.wheelhouse.folder import STATE_FILE, find_wheels


def test_the_list_of_earlier_releases_is_read_once(tmp_path, monkeypatch):
    listings = []
    for number in range(20):
        name = f"mylib-0.{number}-py3-none-any.whl"
        (tmp_path / name).write_text(name)
        (tmp_path / f"{name}.released").touch()
        listings.append({"file": name, "url": name, "sha256": hashlib.sha256(name.encode()).hexdigest()})
    (tmp_path / STATE_FILE).write_text(json.dumps({"version": 1, "wheels": listings}))
    (tmp_path / name).write_text("altered")
    read = []
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path.name) or read_bytes(path))
    assert [wheel.path.name for wheel in find_wheels(tmp_path)] == [name]
    assert read.count(STATE_FILE) == 1
