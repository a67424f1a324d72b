"""Showing how long a build has yet to go, by its stored profile."""

import contextlib
import threading
from collections.abc import Iterator

from wheelforge.build.workspace import Workspace
from wheelforge.compiler.profile.history import History

ESTIMATE = ", about "
"""What parts a phase's name from its estimate."""
_SECONDS_BETWEEN_LOOKS = 5


@contextlib.contextmanager
def showing_time_left(
    workspace: Workspace, history: History, phase: str, journal_start: int
) -> Iterator[None]:
    if not history.files:
        yield
        return
    ended = threading.Event()

    def watch() -> None:
        while True:
            done = history.files.keys() & workspace.read_journal(journal_start).compiled_sources
            left = sum(cost.cpu_seconds for name, cost in history.files.items() if name not in done)
            estimate = f"{ESTIMATE}{_rounded(left / workspace.jobs)} left" if left else ""
            workspace.report(phase + estimate, len(done), len(history.files))
            if ended.wait(_SECONDS_BETWEEN_LOOKS):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _rounded(seconds: float) -> str:
    if seconds < 60:
        return f"{max(10, round(seconds, -1)):.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
