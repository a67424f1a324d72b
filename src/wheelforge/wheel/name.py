"""A wheel's file name."""

import itertools
import re
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from wheelforge.support.errors import InputError

# A build tag starts with a digit and a Python tag never does: that tells it from a variant label (PEP 825).
_NAME = re.compile(
    r"(?P<distribution>[\w.]+)-(?P<version>[\w.!+]+)(?:-(?P<build>[0-9][\w.]*))?"
    r"-(?P<python>[A-Za-z][\w.]*)-(?P<abi>[\w.]+)-(?P<platform>[\w.]+)(?:-(?P<variant>[\w.]+))?\.whl",
    re.ASCII,
)


def escape(name: str) -> str:
    """Spell a project's name as file names do. Names that escape alike are the same project."""
    return re.sub(r"[-_.]+", "_", name).lower()


@dataclass(frozen=True)
class WheelName:
    """A wheel's parsed file name. Unlike packaging's parser, it reads variant labels and keeps spelling."""

    distribution: str
    version: Version
    pythons: tuple[str, ...]
    abis: tuple[str, ...]
    platforms: tuple[str, ...]
    build: str | None = None
    variant: str | None = None

    @classmethod
    def parse(cls, file_name: str) -> "WheelName":
        found = _NAME.fullmatch(file_name)
        if found is None:
            raise InputError(
                f"{file_name}: not a wheel's name, which is NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
            )
        try:
            version = Version(found["version"])
        except InvalidVersion:
            raise InputError(f"{file_name}: {found['version']!r} is not a version") from None
        return cls(
            distribution=found["distribution"],
            version=version,
            pythons=tuple(found["python"].split(".")),
            abis=tuple(found["abi"].split(".")),
            platforms=tuple(found["platform"].split(".")),
            build=found["build"],
            variant=found["variant"],
        )

    @property
    def tags(self) -> frozenset[str]:
        """Each combination of tags, as the WHEEL file writes it: `cp312-cp312-manylinux_2_28_x86_64`."""
        return frozenset(map("-".join, itertools.product(self.pythons, self.abis, self.platforms)))

    def __str__(self) -> str:
        fields = [
            self.distribution,
            str(self.version),
            self.build,
            ".".join(self.pythons),
            ".".join(self.abis),
            ".".join(self.platforms),
            self.variant,
        ]
        return "-".join(filter(None, fields)) + ".whl"
