"""Which of a release's wheels a requirement means: those for one CPU and one Python."""

import re
from dataclasses import dataclass

from wheelforge.plan.python import PythonVersion
from wheelforge.support.errors import InputError

_CPUS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_PYTHON = re.compile(r"(?:cp|py|python)?3\.?([0-9]{1,2})(?:\.[0-9]+)?(t?)")


@dataclass(frozen=True)
class WantedWheels:
    cpu: str | None = None
    """Linux on this CPU. None for this machine."""
    python: PythonVersion | None = None
    """None for the Python that runs wheelforge."""

    @classmethod
    def parse(cls, platform: str | None, python: str | None) -> "WantedWheels":
        return cls(
            cpu=None if platform is None else _cpu(platform),
            python=None if python is None else _python(python),
        )

    def __str__(self) -> str:
        words = []
        if self.cpu:
            words.append(f"Linux {self.cpu}")
        if self.python:
            words.append(f"Python {self.python}")
        return " and ".join(words)


THIS_MACHINE = WantedWheels()


def _cpu(text: str) -> str:
    name = re.sub(r"[-/]", "_", text.strip().lower()).removeprefix("linux_")
    if name not in _CPUS:
        raise InputError(f"{text!r} is not a platform: write x86_64 or aarch64")
    return _CPUS[name]


def _python(text: str) -> PythonVersion:
    found = _PYTHON.fullmatch(text.strip().lower())
    if found is None:
        raise InputError(f"{text!r} is not a Python version: write one such as 3.12, or 3.14t")
    return PythonVersion(3, int(found[1]), free_threaded=bool(found[2]))
