"""Asks NVIDIA's driver for its version and the GPUs, and leaves CUDA unstarted in this process.

Starting CUDA here would break it in every child forked later, so a short-lived process does the asking.
"""

from __future__ import annotations

import ctypes
import os
import select
import sys
import warnings

_LIBRARY = "libcuda.so.1"
_TIMEOUT_SECONDS = 120
_SIGKILL = 9
# Values of CUdevice_attribute, from cuda.h.
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76


class DriverError(OSError):
    """A function of the driver has failed. `status` is its CUresult."""

    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"the driver's {function} failed with error {status}")
        self.status = status


def probe() -> tuple[tuple[int, int], list[int]]:
    """Return the newest CUDA that the driver knows, or (0, 0), and each visible GPU, such as 89.

    Raises OSError.
    """
    answer = _ask_if_started()
    if answer is None:
        # Forking takes a millisecond and a new Python many, but another thread may hold a lock at the fork.
        is_only_thread = len(sys._current_frames()) == 1
        has_python = sys.executable and not getattr(sys, "frozen", False)
        output = _ask_new_python() if has_python and not is_only_thread else _ask_forked_child()
        words = output.strip().rpartition(b"\n")[2].split()
        if len(words) < 2 or not all(word.isdigit() for word in words):
            raise OSError("the process that asked the driver gave no answer")
        answer = list(map(int, words))
    major, minor, *gpus = answer
    return (major, minor), gpus


def _ask_if_started() -> list[int] | None:
    """Ask in this process, if it has started CUDA already."""
    try:
        library = ctypes.CDLL(_LIBRARY, mode=os.RTLD_NOLOAD)
        return [*cuda_version(library), *_gpus(library)]
    except OSError:
        return None


def _ask_forked_child() -> bytes:
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as answer, os.fdopen(writer, "wb") as to_parent:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warns of the idle threads of libraries such as OpenBLAS.
            child = os.fork()
        if child == 0:
            try:
                os.write(writer, _start_and_ask().encode())
            finally:
                os._exit(0)
        to_parent.close()
        try:
            waiting = select.poll()
            waiting.register(reader)
            return os.read(answer.fileno(), 65536) if waiting.poll(_TIMEOUT_SECONDS * 1000) else b""
        finally:
            _end(child)


def _end(child: int) -> None:
    try:
        if os.waitpid(child, os.WNOHANG)[0] == 0:
            os.kill(child, _SIGKILL)
            os.waitpid(child, 0)
    except (ChildProcessError, ProcessLookupError):
        pass  # The program reaps its children itself.


def _ask_new_python() -> bytes:
    import subprocess

    command = [sys.executable, "-S", __file__]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
        )
    except subprocess.SubprocessError as error:
        raise OSError(str(error)) from None
    return done.stdout


def _start_and_ask() -> str:
    """Start CUDA, and return its major and minor version and then the GPUs, as far as the driver tells."""
    answer = [0, 0]
    try:
        library = ctypes.CDLL(_LIBRARY)
        answer = list(cuda_version(library))
        call(library, "cuInit", 0)
        answer += _gpus(library)
    except OSError:
        pass  # There is no driver, only its stub, or no GPU.
    return " ".join(map(str, answer))


def _gpus(library: ctypes.CDLL) -> list[int]:
    return [sm for _, sm in devices(library)]


def cuda_version(library: ctypes.CDLL) -> tuple[int, int]:
    """Return the newest CUDA release that the driver knows."""
    version = _get_int(library, "cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def devices(library: ctypes.CDLL) -> list[tuple[int, int]]:
    """Return the handle and the compute capability of each visible GPU. CUDA must have been started."""
    found = []
    for ordinal in range(_get_int(library, "cuDeviceGetCount")):
        handle = _get_int(library, "cuDeviceGet", ordinal)
        major = _get_int(library, "cuDeviceGetAttribute", _CAPABILITY_MAJOR, handle)
        minor = _get_int(library, "cuDeviceGetAttribute", _CAPABILITY_MINOR, handle)
        found.append((handle, major * 10 + minor))
    return found


def call(library: ctypes.CDLL, function: str, *arguments: object) -> None:
    """Call a function of the driver. Raises DriverError."""
    if status := getattr(library, function)(*arguments):
        raise DriverError(function, status)


def _get_int(library: ctypes.CDLL, function: str, *arguments: int) -> int:
    """Call a function that writes an int through its first argument."""
    result = ctypes.c_int()
    call(library, function, ctypes.byref(result), *arguments)
    return result.value


if __name__ == "__main__":
    print(_start_and_ask())
