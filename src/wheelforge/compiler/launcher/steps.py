"""Running one compiler process, in one of the machine's job slots."""

import fcntl
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .journal import note_step
from .settings import LauncherSettings

_SECONDS_BETWEEN_TRIES = 0.02


class StepFailed(Exception):
    """A step ended with an error. The launcher prints its output, and exits with its code."""

    def __init__(self, returncode: int, output: bytes) -> None:
        self.returncode = returncode
        self.output = output

    @property
    def was_killed(self) -> bool:
        return self.returncode > 128


def run_directly(command: Sequence[str], settings: LauncherSettings, targets: int = 1) -> None:
    """Run a command in a job slot, with the launcher's own input and output.

    nvcc gets a thread for each free slot, up to `targets`.
    """
    with JobSlots(settings, targets) as taken:
        threads = [f"--threads={taken}"] if taken > 1 else []
        run_without_slot([*command, *threads], settings)


def run_without_slot(command: Sequence[str], settings: LauncherSettings) -> None:
    """Run a short command at once, with the launcher's own input and output."""
    started = time.time()
    # make's job server is an open file that the child must inherit.
    with subprocess.Popen(command, close_fds=False) as process:
        _wait(process, command, settings, started)
    _check(command, process.returncode, b"")


def run(
    command: Sequence[str],
    settings: LauncherSettings,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Run a command in a job slot and return what it printed, or raise StepFailed."""
    with JobSlots(settings):
        started = time.time()
        with subprocess.Popen(
            command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            assert process.stdout is not None
            printed = process.stdout.read()
            _wait(process, command, settings, started, cwd)
    _check(command, process.returncode, printed)
    return printed


def _wait(
    process: subprocess.Popen[bytes],
    command: Sequence[str],
    settings: LauncherSettings,
    started: float,
    cwd: Path | None = None,
) -> None:
    """Wait for the process. Unlike `Popen.wait`, this learns the time and memory that it took."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if settings.profile:
        note_step(settings, command, cwd, started, usage)


def _check(command: Sequence[str], returncode: int, output: bytes) -> None:
    if returncode < 0:
        death = f"error: '{Path(command[0]).name}' died due to signal {-returncode}\n"
        raise StepFailed(128 - returncode, output + death.encode())
    if returncode:
        raise StepFailed(returncode, output)


class JobSlots:
    """A hold on job slots. Entering waits for one, takes up to `most`, and returns their number.

    A slot is a locked file that all builds of the machine share, so the slots bound the product of cells,
    jobs and threads. A step of one of the long files holds a shared lock on the slots' folder while it waits.
    Others then stand back, so that the build does not end with one long file and idle cores.
    """

    def __init__(self, settings: LauncherSettings, most: int = 1) -> None:
        self._settings = settings
        self._most = most
        self._taken: list[int] = []

    def __enter__(self) -> int:
        is_long = self._settings.source in self._settings.long_files
        queue = os.open(self._settings.slots, os.O_RDONLY)
        try:
            if is_long:
                fcntl.flock(queue, fcntl.LOCK_SH)
            while True:
                if is_long or not self._long_file_waits(queue):
                    self._take_free_slots()
                if self._taken:
                    return len(self._taken)
                time.sleep(_SECONDS_BETWEEN_TRIES)
        finally:
            os.close(queue)

    def __exit__(self, *error: object) -> None:
        for slot in self._taken:
            os.close(slot)

    def _long_file_waits(self, queue: int) -> bool:
        if not self._settings.long_files:
            return False
        if not _try_to_lock(queue):
            return True
        fcntl.flock(queue, fcntl.LOCK_UN)
        return False

    def _take_free_slots(self) -> None:
        for number in range(self._settings.jobs):
            if len(self._taken) < self._most:
                slot = os.open(f"{self._settings.slots}/{number}", os.O_RDONLY)
                if _try_to_lock(slot):
                    self._taken.append(slot)
                else:
                    os.close(slot)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
