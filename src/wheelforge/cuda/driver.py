"""This machine's GPUs and driver, with the names and reasons that a message needs.

The calls to the driver are the loader's. They live in its package because that is copied into wheels.
"""

import ctypes
import re
import sys
from pathlib import Path
from typing import NamedTuple

from wheelforge.wheel.runtime.driver import DriverError, call, cuda_version, devices

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# Values of CUresult, from cuda.h.
_NO_DEVICE = 100
_ERRORS = {
    34: "only a stub of the driver is installed",
    _NO_DEVICE: "the driver sees no GPU",
    803: "the driver's library and its kernel module differ in version",
    804: (
        "a forward compatibility library (cuda-compat) is loaded in place of the driver's own, and this GPU "
        "does not support that. Take its `compat` folder off the library path, or upgrade the driver"
    ),
}


class Device(NamedTuple):
    """One GPU of this machine."""

    sm: int
    """The compute capability: 8.9 is 89."""
    name: str


class Driver(NamedTuple):
    """What this machine's driver reports."""

    devices: tuple[Device, ...] = ()
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, in CUDA's order."""
    cuda: tuple[int, int] | None = None
    """The newest CUDA release that the driver knows."""
    version: str | None = None
    """Such as 580.65.06, where the library's file name tells it."""
    problem: str | None = None
    """Why there are no devices."""


def query() -> Driver:
    """Ask the driver for its version and GPUs.

    That makes no context, but a child forked from this process can no longer use CUDA.
    """
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        return Driver(problem=f"no NVIDIA driver is installed ({_LIBRARY} cannot be loaded)")
    driver = Driver(version=_version())
    try:
        driver = driver._replace(cuda=cuda_version(library))
        call(library, "cuInit", 0)
        found = tuple(Device(sm, _device_name(library, handle)) for handle, sm in devices(library))
    except DriverError as error:
        return driver._replace(problem=_ERRORS.get(error.status, str(error)))
    return driver._replace(devices=found, problem=None if found else _ERRORS[_NO_DEVICE])


def _device_name(library: ctypes.CDLL, handle: int) -> str:
    name = ctypes.create_string_buffer(256)
    call(library, "cuDeviceGetName", name, len(name), handle)
    return name.value.decode(errors="replace")


def _version() -> str | None:
    """Read the driver's version from the file name of the loaded library."""
    try:
        found = re.search(rb"/libcuda\.so\.([0-9]{3,}[0-9.]+)", Path("/proc/self/maps").read_bytes())
    except OSError:
        return None
    return found[1].decode() if found else None
