"""The machine that wheels are picked for, as pip, uv and a lock file each want it described."""

import dataclasses
import sys
import sysconfig
from typing import cast

from packaging import markers, tags

from wheelforge.indexes.wanted import WantedWheels
from wheelforge.plan.python import PythonVersion

# Ubuntu 24.04's. A machine with an older glibc may get an older wheel.
_GLIBC_MINOR = 39
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def with_cuda(wanted: WantedWheels) -> WantedWheels:
    """macOS has no CUDA, so a question that is asked there is about Linux."""
    if wanted.cpu is None and sys.platform == "darwin":
        return dataclasses.replace(wanted, cpu="x86_64")
    return wanted


def wheel_tags(wanted: WantedWheels) -> list[tags.Tag]:
    """The best first."""
    python = _python(wanted)
    version = (python.major, python.minor)
    platforms = _platforms(wanted)
    return [
        *tags.cpython_tags(version, [_abi(python)], platforms),
        *tags.compatible_tags(version, python.interpreter_tag, platforms),
    ]


def admits(wanted: WantedWheels, tag: tags.Tag) -> bool:
    """Whether a wheel is for the CPU and the Python that were named. What was not named may be anything."""
    if wanted.cpu and tag.platform not in ("any", *_platforms(wanted)):
        return False
    if wanted.python is None:
        return True
    return any((tag.interpreter, tag.abi) == (each.interpreter, each.abi) for each in wheel_tags(wanted))


def marker_environment(wanted: WantedWheels) -> markers.Environment:
    values = dict(markers.default_environment())
    if wanted.cpu:
        values |= {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
        values["platform_machine"] = wanted.cpu
    if wanted.python:
        full = f"{wanted.python.number}.0"
        values |= {"python_full_version": full, "implementation_version": full}
        values["python_version"] = wanted.python.number
    return cast(markers.Environment, values)


def pip_options(wanted: WantedWheels) -> list[str]:
    options = []
    if wanted.cpu:
        options += [f"--platform={platform}" for platform in _platforms(wanted)]
    if wanted.python:
        options += [f"--python-version={wanted.python.number}", f"--abi={_abi(wanted.python)}"]
    return options


def uv_options(wanted: WantedWheels) -> list[str]:
    options = [f"--python={sys.executable}"]
    if wanted.cpu:
        options.append(f"--python-platform={wanted.cpu}-manylinux_2_{_GLIBC_MINOR}")
    if wanted.python:
        options.append(f"--python-version={wanted.python.number}")
    return options


def _python(wanted: WantedWheels) -> PythonVersion:
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    return wanted.python or PythonVersion(sys.version_info.major, sys.version_info.minor, free_threaded)


def _abi(python: PythonVersion) -> str:
    return f"{python.abi_tag}m" if python < PythonVersion(3, 8) else python.abi_tag


def _platforms(wanted: WantedWheels) -> list[str]:
    if wanted.cpu is None:
        return list(tags.platform_tags())
    platforms = []
    for minor in range(_GLIBC_MINOR, 4, -1):
        platforms.append(f"manylinux_2_{minor}_{wanted.cpu}")
        if minor in _OLD_MANYLINUX:
            platforms.append(f"{_OLD_MANYLINUX[minor]}_{wanted.cpu}")
    return [*platforms, f"linux_{wanted.cpu}"]
