"""Labels that tell a project's builds apart: `1.0+cu129` in the version, or `mylib-cu12` in the name."""

import re
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from wheelforge.cuda import Toolkit
from wheelforge.support.errors import InputError
from wheelforge.wheel.name import WheelName, escape

_CUDA_IN_VERSION = re.compile(r"(?<![a-z])cu(?:da)?(1[0-9])([0-9])?(?![0-9])")
_CUDA_IN_NAME = re.compile(r"_cu(?:da)?(1[0-9])(?:([0-9])|x)?$")
_FROM_CUDA_TAG = re.compile(r"\bcu[0-9]+\b.*")
# `torch2.11` is one word, though it holds the separator.
_WORD = re.compile(r"torch[0-9]+\.[0-9]+\b|[^.]+")


class Label(NamedTuple):
    """The CUDA version that a wheel's file name claims."""

    major: int
    minor: int | None

    def fits(self, toolkit: Toolkit) -> bool:
        return self.major == toolkit.major and self.minor in (None, toolkit.minor)

    def __str__(self) -> str:
        return str(self.major) if self.minor is None else f"{self.major}.{self.minor}"


def labels_of(name: WheelName) -> list[Label]:
    """Find the CUDA versions in `1.0+cu129`, `mylib-cu12`, `mylib-cuda12x` and the variant `cu129`."""
    of_variant = _find_labels(_CUDA_IN_VERSION, name.variant or "")
    return version_labels(name) + _find_labels(_CUDA_IN_NAME, escape(name.distribution)) + of_variant


def version_labels(name: WheelName) -> list[Label]:
    """Find the CUDA versions in the local version alone."""
    return _find_labels(_CUDA_IN_VERSION, name.version.local or "")


def _find_labels(pattern: re.Pattern[str], text: str) -> list[Label]:
    labels = []
    for major, minor in pattern.findall(text):
        labels.append(Label(int(major), int(minor) if minor else None))
    return labels


def fits_build(name: WheelName, cuda: Toolkit | None, local_label: str) -> bool:
    """Whether a build with this toolkit and local label (empty for none) could have been given this name."""
    if not all(cuda and label.fits(cuda) for label in labels_of(name)):
        return False
    if not local_label or not version_labels(name):
        return True
    local = f"_{escape(name.version.local or '')}"
    return local.endswith(f"_{escape(local_label)}")


def local_label_of(name: WheelName) -> str:
    """Return what wheelforge added to the version: `cu129.torch2.11` of `1.0+g1a2b.cu129.torch2.11`."""
    found = _FROM_CUDA_TAG.search(name.version.local or "")
    return found[0] if found else ""


def without_label(name: WheelName, *, local_label: str, name_suffix: str) -> tuple[str, str]:
    """Return the escaped project name and the version, as they were before `relabel`."""
    project = escape(name.distribution).removesuffix(escape(name_suffix))
    version = str(name.version).removesuffix(local_label).rstrip("+.")
    return project, version


def with_label(version: Version, local_label: str) -> str:
    """Append the label to a version, after the project's own local version: `1.0+g1a2b.cu129`."""
    if not local_label:
        return str(version)
    try:
        label = Version(f"0+{local_label}").local or ""
    except InvalidVersion:
        raise InputError(
            f"{local_label!r} cannot be a version's label: use letters, digits and dots"
        ) from None

    project_local = f".{version.local or ''}".removesuffix(f".{label}")
    label_words = _WORD.findall(label)
    words = []
    for word in _WORD.findall(project_local):
        if word.isdigit() or word not in label_words:
            words.append(word)
    words.append(label)
    return f"{version.public}+{'.'.join(words)}"
