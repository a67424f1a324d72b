"""The one place that starts processes: from an argument list, with an explicit environment."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from wheelforge.support.errors import UnavailableError
from wheelforge.support.redaction import redact

Command = Sequence[str | Path]

_GRACE_SECONDS = 2.0
_running: set["subprocess.Popen[str]"] = set()
_stopping = threading.Event()


class Stopped(BaseException):
    """The run was told to stop. Not an Exception, so that no handler takes it for a failure."""


@dataclass(frozen=True)
class Finished:
    """A command's exit code, and what it printed."""

    returncode: int
    stdout: str
    stderr: str


@contextlib.contextmanager
def start(
    command: Command,
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    stdin: int | None = subprocess.DEVNULL,
    stdout: int | IO[Any] | None = subprocess.PIPE,
    stderr: int | IO[Any] | None = subprocess.STDOUT,
    errors: str = "replace",
    secrets: Collection[str] = (),
) -> Iterator["subprocess.Popen[str]"]:
    """Run a command in a process group of its own. Leaving the block ends the whole group.

    `secrets` are masked where the command is logged.
    """
    raise_if_stopping()
    _log(command, cwd, secrets)
    try:
        child = subprocess.Popen(
            [os.fspath(word) for word in command],
            env=env,
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            encoding="utf-8",
            errors=errors,
            start_new_session=True,
        )
    except OSError as error:
        raise UnavailableError(f"cannot start {command[0]}: {error.strerror}") from error
    _running.add(child)
    with child:
        try:
            raise_if_stopping()
            yield child
        finally:
            _terminate([child])
            _running.discard(child)
    raise_if_stopping()


def capture(
    command: Command,
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    input: str = "",
    errors: str = "replace",
    secrets: Collection[str] = (),
) -> Finished:
    """Run a command to its end and return what it printed."""
    with start(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors=errors,
        secrets=secrets,
    ) as child:
        stdout, stderr = child.communicate(input)
    return Finished(child.returncode, stdout, stderr)


def stream(
    command: Command,
    on_line: Callable[[str], None],
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    deadline: float | None = None,
    secrets: Collection[str] = (),
) -> int:
    """Pass each line of a command's output to `on_line`. Raises TimeoutError past the monotonic deadline."""
    failures: list[Exception] = []

    def forward(child: "subprocess.Popen[str]") -> None:
        assert child.stdout is not None
        try:
            for line in child.stdout:
                on_line(line.rstrip("\n"))
        except Exception as error:
            failures.append(error)
            _terminate([child])

    with start(command, env=env, cwd=cwd, secrets=secrets) as child:
        # Waiting on the process and not on its pipe: a daemon that it leaves would hold the pipe open.
        reader = threading.Thread(target=forward, args=(child,), daemon=True)
        reader.start()
        try:
            child.wait(None if deadline is None else _seconds_until(deadline))
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        finally:
            _terminate([child])
            reader.join(_GRACE_SECONDS)
            if reader.is_alive():
                child.stdout = None  # Closing it would wait for the blocked reader.
    if failures:
        raise failures[0]
    return child.returncode


def interactive(
    command: Command, *, env: Mapping[str, str], cwd: Path | None = None, secrets: Collection[str] = ()
) -> int:
    """Run a command that takes over the terminal."""
    _log(command, cwd, secrets)
    return subprocess.call([os.fspath(word) for word in command], env=env, cwd=cwd)


def stop_all() -> None:
    """End every running process and refuse new ones, in all threads."""
    _stopping.set()
    _terminate(list(_running))


def raise_if_stopping() -> None:
    """Raise Stopped if `stop_all` was called."""
    if _stopping.is_set():
        raise Stopped


def _log(command: Command, cwd: Path | None, secrets: Collection[str]) -> None:
    """Log a command for `-v`. The environment is left out, since that is where most secrets are."""
    import logging  # Slow to import, and most runs of `check` start no process.

    logger = logging.getLogger(__name__)
    if not logger.isEnabledFor(logging.DEBUG):
        return
    # Redacted before quoting, which could change how a secret is spelled.
    line = shlex.join(_first_line(redact(os.fspath(word), secrets)) for word in command)
    if cwd is not None:
        line += f" (in {cwd})"
    logger.debug("running %s", line)


def _first_line(word: str) -> str:
    """Shorten a word of several lines, since a script that is given as an argument would bury the log."""
    first, *rest = word.strip().split("\n")
    return f"{first[:80]}… ({len(rest) + 1:,} lines)" if rest else word


def _seconds_until(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def _terminate(children: list["subprocess.Popen[str]"]) -> None:
    """Send SIGTERM to each process group, and SIGKILL after a grace period."""
    if sys.platform == "win32":
        for child in children:
            _kill_tree(child)
        return
    for child in children:
        _signal_group(child, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    for child in children:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_seconds_until(deadline))
        _signal_group(child, signal.SIGKILL)


def _kill_tree(child: "subprocess.Popen[str]") -> None:
    """End a process and its descendants on Windows, which has no signals to send to a group."""
    if child.poll() is not None:
        return
    import psutil  # Slow to import.

    with contextlib.suppress(psutil.Error):
        for descendant in psutil.Process(child.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()
    child.kill()


def _signal_group(child: "subprocess.Popen[str]", number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)
