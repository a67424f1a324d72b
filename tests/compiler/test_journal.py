"""What `-v` says of the compiler cache."""

import json
import logging
from types import SimpleNamespace

from wheelforge.compiler.journal import log_cache_use, read_journal


def test_each_step_and_source_is_logged(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "wheelforge.compiler.journal")
    call = json.dumps({"sources": ["/project/k.cu"], "output": "/project/k.o", "folder": "/project"})
    (tmp_path / "journal").write_text(f"reused {'a' * 64}\ncompiled {'b' * 64}\nsucceeded {call}\n")
    log_cache_use(SimpleNamespace(id="cell"), read_journal(tmp_path / "journal"), True, [])
    assert [line.removeprefix("cell: compiler cache: ") for line in caplog.messages] == [
        "step aaaaaaaaaaaa: hit",
        "step bbbbbbbbbbbb: miss, compiled and stored",
        "/project/k.cu succeeded",
        "1 reused, 1 compiled, 0 damaged",
    ]
