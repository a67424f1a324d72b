"""Running one compiler process, in one of the machine's job slots."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .measuring import note_step
from .settings import Settings
from .slots import JobSlots


class StepFailed(Exception):
    def __init__(self, returncode: int, output: bytes) -> None:
        self.returncode = returncode
        self.output = output

    @property
    def was_killed(self) -> bool:
        return self.returncode > 128


def run_directly(command: Sequence[str], settings: Settings, targets: int = 1) -> None:
    """Run with the caller's own input and output. nvcc gets a thread for each free slot, up to `targets`."""
    with JobSlots(settings, targets) as taken:
        threads = [f"--threads={taken}"] if taken > 1 else []
        run_without_slot([*command, *threads], settings)


def run_without_slot(command: Sequence[str], settings: Settings) -> None:
    started = time.time()
    # make's job server is an open file that the child must inherit.
    with subprocess.Popen(command, close_fds=False) as process:
        _wait(process, command, settings, started)
    _check(command, process.returncode, b"")


def run(
    command: Sequence[str], settings: Settings, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> bytes:
    """Return what the command printed, or raise StepFailed."""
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
    settings: Settings,
    started: float,
    cwd: Path | None = None,
) -> None:
    """Unlike `Popen.wait`, this learns the time and memory that the process took."""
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
