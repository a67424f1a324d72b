"""The CUDA version that a wheel claims, and the one that its code shows."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from wheelforge.binary.inventory import Binary
from wheelforge.cuda import Toolkit
from wheelforge.wheel.name import WheelName, escape

_IN_VERSION = re.compile(r"(?<![a-z])cu(?:da)?(1[0-9])([0-9])?(?![0-9])")
_IN_NAME = re.compile(r"_cu(?:da)?(1[0-9])(?:([0-9])|x)?$")


class Label(NamedTuple):
    major: int
    minor: int | None

    def fits(self, toolkit: Toolkit) -> bool:
        return self.major == toolkit.major and self.minor in (None, toolkit.minor)

    def __str__(self) -> str:
        return str(self.major) if self.minor is None else f"{self.major}.{self.minor}"


def labels_of(name: WheelName) -> list[Label]:
    """From `1.0+cu129`, `mylib-cu12` and `mylib-cuda12x`."""
    return version_labels(name) + _labels(_IN_NAME, escape(name.distribution))


def version_labels(name: WheelName) -> list[Label]:
    return _labels(_IN_VERSION, name.version.local or "")


def _labels(pattern: re.Pattern[str], text: str) -> list[Label]:
    return [Label(int(major), int(minor) if minor else None) for major, minor in pattern.findall(text)]


def compilers_of(binaries: Iterable[Binary]) -> set[Toolkit]:
    """The toolkits that machine code names. PTX tells only its ISA version, which releases share."""
    images = (image for binary in binaries for fatbin in binary.fatbins for image in fatbin.images)
    return {image.toolkit for image in images if image.kind == "sass" and image.kernels and image.toolkit}
