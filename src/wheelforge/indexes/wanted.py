"""Which of a release's wheels a requirement means: those for one CPU and one Python."""

import re
from dataclasses import dataclass

from wheelforge.plan.python import PythonVersion
from wheelforge.platform import CPU_NAMES, Platform
from wheelforge.support.errors import InputError

_PYTHON = re.compile(r"(?:cp|py|python)?3\.?([0-9]{1,2})(?:\.[0-9]+)?(t?)")


@dataclass(frozen=True)
class WantedWheels:
    """The machine for which wheels are chosen."""

    platform: Platform | None = None
    """None for this machine, whatever its system."""
    python: PythonVersion | None = None
    """None for the Python that runs wheelforge."""

    @classmethod
    def parse(cls, platform: str | None, python: str | None) -> "WantedWheels":
        """Parse the values of --platform and --python-version."""
        return cls(
            platform=None if platform is None else _platform(platform),
            python=None if python is None else _python(python),
        )

    def __str__(self) -> str:
        words = []
        if self.platform:
            words.append(f"Linux {self.platform}")
        if self.python:
            words.append(f"Python {self.python}")
        return " and ".join(words)


THIS_MACHINE = WantedWheels()


def _platform(text: str) -> Platform:
    name = re.sub(r"[-/]", "_", text.strip().lower()).removeprefix("linux_")
    if name not in CPU_NAMES:
        raise InputError(f"{text!r} is not a platform: write x86_64 or aarch64")
    return CPU_NAMES[name]


def _python(text: str) -> PythonVersion:
    found = _PYTHON.fullmatch(text.strip().lower())
    if found is None:
        raise InputError(f"{text!r} is not a Python version: write one such as 3.12, or 3.14t")
    return PythonVersion(3, int(found[1]), free_threaded=bool(found[2]))
