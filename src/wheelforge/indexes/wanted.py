"""Which of a release's wheels a requirement means: those for one platform and one Python."""

import re
from dataclasses import dataclass

from wheelforge.plan.python import PythonVersion
from wheelforge.platform import CPU_NAMES, Platform
from wheelforge.support.errors import InputError
from wheelforge.wheel.name import linux_platforms

GLIBC_MINOR = 39
"""That of a platform that is named: Ubuntu 24.04's. A machine with an older one may get an older wheel."""
_WINDOWS_CPUS = {Platform.X86_64: "AMD64", Platform.AARCH64: "ARM64"}
_PLATFORM = re.compile(r"(?:linux_|(?P<windows>win|windows)_)?(?P<cpu>.*)", re.DOTALL)
_PYTHON = re.compile(r"(?:cp|py|python)?3\.?([0-9]{1,2})(?:\.[0-9]+)?(t?)")


@dataclass(frozen=True)
class WantedWheels:
    """The machine for which wheels are chosen."""

    platform: Platform | None = None
    """None for this machine, whatever its system."""
    python: PythonVersion | None = None
    """None for the Python that runs wheelforge."""
    windows: bool = False
    """Whether the system that goes with `platform` is Windows, and not Linux."""

    @classmethod
    def parse(cls, platform: str | None, python: str | None) -> "WantedWheels":
        """Parse the values of --platform and --python-version."""
        cpu, windows = (None, False) if platform is None else _platform(platform)
        return cls(cpu, None if python is None else _python(python), windows)

    @property
    def platform_tags(self) -> list[str]:
        """The platform tags of the wheels that install there, the best first."""
        if self.platform is None:
            from packaging.tags import platform_tags  # Slow to import.

            return list(platform_tags())
        if self.windows:
            return [f"win_{_WINDOWS_CPUS[self.platform].lower()}"]
        return linux_platforms((2, GLIBC_MINOR), self.platform)

    @property
    def uv_platform(self) -> str:
        """The named platform, as uv's `--python-platform` spells it."""
        system = "pc-windows-msvc" if self.windows else f"manylinux_2_{GLIBC_MINOR}"
        return f"{self.platform}-{system}"

    @property
    def platform_markers(self) -> dict[str, str]:
        """The values of the environment markers that the named platform decides."""
        if self.platform is None:
            return {}
        if self.windows:
            system = {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows"}
            return system | {"platform_machine": _WINDOWS_CPUS[self.platform]}
        system = {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"}
        return system | {"platform_machine": self.platform.value}

    def __str__(self) -> str:
        words = []
        if self.platform:
            words.append(f"{'Windows' if self.windows else 'Linux'} {self.platform}")
        if self.python:
            words.append(f"Python {self.python}")
        return " and ".join(words)


THIS_MACHINE = WantedWheels()


def _platform(text: str) -> tuple[Platform, bool]:
    """Return the CPU that the text names, and whether it names Windows."""
    found = _PLATFORM.fullmatch(re.sub(r"[-/]", "_", text.strip().lower()))
    if found is None or found["cpu"] not in CPU_NAMES:
        raise InputError(f"{text!r} is not a platform: write x86_64 or aarch64 for Linux, or win_amd64")
    return CPU_NAMES[found["cpu"]], bool(found["windows"])


def _python(text: str) -> PythonVersion:
    found = _PYTHON.fullmatch(text.strip().lower())
    if found is None:
        raise InputError(f"{text!r} is not a Python version: write one such as 3.12, or 3.14t")
    return PythonVersion(3, int(found[1]), free_threaded=bool(found[2]))
