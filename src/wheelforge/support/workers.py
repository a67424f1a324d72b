"""A pool of Python processes that call functions for this one.

multiprocessing either forks, which is unsafe among threads and missing on Windows, or imports the caller's
script again, which then needs a `__main__` guard. These workers are fresh interpreters that import wheelforge
alone. Each ends when its input is closed, so none outlives a parent that was killed.
"""

import contextlib
import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, Self, TypeVar, cast

from wheelforge.support import process
from wheelforge.support.errors import UnavailableError

_Result = TypeVar("_Result")

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_GREETING = b"wheelforge worker\n"
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_REUSED_BYTES = 2**24


class Workers:
    """Up to `count` processes, each started when there is work for it. Leaving the block ends them all."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)  # Each talks to one process.
        self._own = threading.local()
        self._children: list[subprocess.Popen[str]] = []
        self._cleanup = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *unused: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
        for child in self._children:
            child.terminate()
        self._threads.shutdown()
        with contextlib.suppress(OSError):  # Closing a pipe flushes what a dead worker did not take.
            self._cleanup.close()

    def submit(self, function: Callable[..., _Result], *arguments: object) -> Future[_Result]:
        """Have a module's function called. If its worker dies, the result raises UnavailableError."""
        return self._threads.submit(self._call, function, arguments)

    def _call(self, function: Callable[..., _Result], arguments: tuple[object, ...]) -> _Result:
        if not hasattr(self._own, "child"):
            self._own.child = self._start()
        child = self._own.child
        if self._closed:
            raise process.Stopped
        if child is None:
            return function(*arguments)
        try:
            _send((function, arguments), child.stdin.buffer)
            result, error = pickle.load(child.stdout.buffer)
        except (OSError, EOFError, pickle.UnpicklingError):
            process.raise_if_stopping()
            child.kill()
            raise UnavailableError(
                f"a worker process ended with status {child.wait()} before its work was done. "
                "If memory ran out, set WHEELFORGE_READERS to fewer processes"
            ) from None
        if error:
            raise error
        return cast(_Result, result)

    def _start(self) -> "subprocess.Popen[str] | None":
        """Start a worker. None where that cannot be done, as in a program that embeds Python."""
        name = os.path.basename(sys.executable or "").lower()  # noqa: PTH119
        if getattr(sys, "frozen", False) or not name.startswith(("python", "pypy")):
            return None
        command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
        starting = process.start(command, env=os.environ, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with self._lock:
            if self._closed:
                return None
            try:
                child = self._cleanup.enter_context(starting)
            except UnavailableError:
                return None
            self._children.append(child)
        # A `.pth` file may print something first.
        lines = cast(Any, child.stdout).buffer
        return child if any(line.endswith(_GREETING) for line in lines) else None


def serve() -> None:
    """Be a worker: answer each call that arrives on standard input."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Once glibc has freed a block this large, it reuses smaller ones and stops mapping fresh pages for each.
    bytes(_REUSED_BYTES)
    sys.stdout.flush()
    answers = sys.stdout.buffer
    sys.stdout = sys.stderr
    answers.write(_GREETING)
    answers.flush()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        _send(_answer(), answers)


def _answer() -> tuple[object, Exception | None]:
    function, arguments = pickle.load(sys.stdin.buffer)
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
