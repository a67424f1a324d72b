"""Describing the machine that wheels are chosen for: as wheel tags, as markers and as options of uv."""

import dataclasses
import sys
import sysconfig
from typing import cast

from packaging import markers, tags

from wheelforge.indexes.wanted import WantedWheels
from wheelforge.plan.python import PythonVersion
from wheelforge.platform import Platform
from wheelforge.wheel.name import linux_platforms

# Ubuntu 24.04's. A machine with an older glibc may get an older wheel.
_GLIBC_MINOR = 39


def with_cuda(wanted: WantedWheels) -> WantedWheels:
    """Replace macOS, which has no CUDA, with Linux on x86_64."""
    if wanted.platform is None and sys.platform == "darwin":
        return dataclasses.replace(wanted, platform=Platform.X86_64)
    return wanted


def wheel_tags(wanted: WantedWheels) -> list[tags.Tag]:
    """List the tags of the wheels that install on the machine, the best first."""
    python = _python(wanted)
    version = (python.major, python.minor)
    platforms = _platforms(wanted)
    return [
        *tags.cpython_tags(version, [_abi(python)], platforms),
        *tags.compatible_tags(version, python.interpreter_tag, platforms),
    ]


def admits(wanted: WantedWheels, tag: tags.Tag) -> bool:
    """Whether a wheel is for the CPU and the Python that were named. What was not named may be anything."""
    if wanted.platform and tag.platform not in ("any", *_platforms(wanted)):
        return False
    if wanted.python is None:
        return True
    return any((tag.interpreter, tag.abi) == (each.interpreter, each.abi) for each in wheel_tags(wanted))


def marker_environment(wanted: WantedWheels) -> markers.Environment:
    """Return the values by which the machine's environment markers are evaluated."""
    values = dict(markers.default_environment())
    if wanted.platform:
        values |= {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
        values["platform_machine"] = wanted.platform.value
    if wanted.python:
        full = f"{wanted.python.number}.0"
        values |= {"python_full_version": full, "implementation_version": full}
        values["python_version"] = wanted.python.number
    return cast(markers.Environment, values)


def uv_options(wanted: WantedWheels) -> list[str]:
    """Return the options that make uv resolve for the machine."""
    options = [f"--python={sys.executable}"]
    if wanted.platform:
        options.append(f"--python-platform={wanted.platform}-manylinux_2_{_GLIBC_MINOR}")
    if wanted.python:
        options.append(f"--python-version={wanted.python.number}")
    return options


def _python(wanted: WantedWheels) -> PythonVersion:
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    return wanted.python or PythonVersion(sys.version_info.major, sys.version_info.minor, free_threaded)


def _abi(python: PythonVersion) -> str:
    return f"{python.abi_tag}m" if python < PythonVersion(3, 8) else python.abi_tag


def _platforms(wanted: WantedWheels) -> list[str]:
    if wanted.platform is None:
        return list(tags.platform_tags())
    return linux_platforms((2, _GLIBC_MINOR), wanted.platform)
