"""The bar that shows how far a reading is."""

import sys

import pytest

from wheelforge.cli import meter


@pytest.mark.parametrize(
    ("is_terminal", "quiet_seconds", "is_shown"), [(True, 0, True), (True, 3600, False), (False, 0, False)]
)
def test_only_a_long_reading_on_a_terminal_shows_a_bar(
    capsys, monkeypatch, is_terminal, quiet_seconds, is_shown
):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(meter, "_QUIET_SECONDS", quiet_seconds)
    with meter.reading_meter() as bar:
        bar.expect(4 * 2**30)
        bar.advance(2**30)
    printed = capsys.readouterr()
    assert ("1.0/4.0 GiB" in printed.err, printed.out) == (is_shown, "")
