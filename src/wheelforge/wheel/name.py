"""A wheel's file name, with its tags and its label.

A label tells a project's builds apart: `1.0+cu129` in the version, or `mylib-cu12` in the name.
"""

import itertools
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelforge.cuda import Toolkit
from wheelforge.support.errors import InputError

# A build tag starts with a digit and a Python tag never does: that tells it from a variant label (PEP 825).
_NAME = re.compile(
    r"(?P<distribution>[\w.]+)-(?P<version>[\w.!+]+)(?:-(?P<build>[0-9][\w.]*))?"
    r"-(?P<python>[A-Za-z][\w.]*)-(?P<abi>[\w.]+)-(?P<platform>[\w.]+)(?:-(?P<variant>[\w.]+))?\.whl",
    re.ASCII,
)

Glibc = tuple[int, int]

_ALIASES: dict[Glibc, str] = {(2, 5): "manylinux1", (2, 12): "manylinux2010", (2, 17): "manylinux2014"}
_MANYLINUX = re.compile(r"manylinux_([0-9]{1,3})_([0-9]{1,3})_\w+")

_CUDA_IN_VERSION = re.compile(r"(?<![a-z])cu(?:da)?(1[0-9])([0-9])?(?![0-9])")
_CUDA_IN_NAME = re.compile(r"_cu(?:da)?(1[0-9])(?:([0-9])|x)?$")
_FROM_CUDA_TAG = re.compile(r"\bcu[0-9]+\b.*")
_FROM_CPU_TAG = re.compile(r"\bcpu\b.*")
NULL_VARIANT = "null"
"""The label of the variant without properties, which an installer takes where no other fits."""
# `torch2.11` is one word, though it holds the separator.
_WORD = re.compile(r"torch[0-9]+\.[0-9]+\b|[^.]+")


@lru_cache(maxsize=4096)
def escape(name: str) -> str:
    """Spell a project's name as file names do. Names that escape alike are the same project."""
    return re.sub(r"[-_.]+", "_", name).lower()


def project_of(file_name: str) -> str:
    """Return the normalised name of the project that a wheel or an sdist is named after."""
    return canonicalize_name(file_name.partition("-")[0])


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


def glibc_of(platform: str) -> Glibc | None:
    """Return the oldest glibc that a platform tag allows, or None for a tag other than manylinux."""
    if found := _MANYLINUX.fullmatch(platform):
        return int(found[1]), int(found[2])
    return next((glibc for glibc, alias in _ALIASES.items() if platform.partition("_")[0] == alias), None)


def linux_platforms(glibc: Glibc, cpu: str) -> list[str]:
    """List the platform tags that an installer takes on Linux with this glibc and CPU, the best first."""
    major, newest = glibc
    platforms = []
    for minor in range(newest, 4, -1):
        platforms.append(f"manylinux_{major}_{minor}_{cpu}")
        if alias := _ALIASES.get((major, minor)):
            platforms.append(f"{alias}_{cpu}")
    return [*platforms, f"linux_{cpu}"]


def installs_in(name: WheelName, python: str, cpu: str) -> bool:
    """Whether CPython `python` (`3.12`, `3.14t`) takes the wheel on Linux with this CPU and a new glibc."""
    from packaging import tags  # Slow to import, and a check without a matrix does not need it.

    major, minor = map(int, python.removesuffix("t").split("."))
    interpreter = f"cp{major}{minor}"
    abi = interpreter + ("t" if python.endswith("t") else "")
    platforms = [
        platform for platform in name.platforms if glibc_of(platform) and platform.endswith(f"_{cpu}")
    ]
    # Given no platform, packaging would take this machine's.
    platforms.append(f"linux_{cpu}")
    supported = (
        *tags.cpython_tags((major, minor), [abi], platforms),
        *tags.compatible_tags((major, minor), interpreter, platforms),
    )
    return not name.tags.isdisjoint(map(str, supported))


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


def is_labelled_cpu(name: WheelName) -> bool:
    """Whether the name claims a build without CUDA: `1.0+cpu`, `mylib-cpu` or the null variant."""
    in_version = _FROM_CPU_TAG.search(name.version.local or "") is not None
    in_name = escape(name.distribution).endswith("_cpu")
    return (in_version or in_name or name.variant == NULL_VARIANT) and not labels_of(name)


def version_labels(name: WheelName) -> list[Label]:
    """Find the CUDA versions in the local version alone."""
    return _find_labels(_CUDA_IN_VERSION, name.version.local or "")


def _find_labels(pattern: re.Pattern[str], text: str) -> list[Label]:
    return [Label(int(major), int(minor) if minor else None) for major, minor in pattern.findall(text)]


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
    local = name.version.local or ""
    found = _FROM_CUDA_TAG.search(local) or _FROM_CPU_TAG.search(local)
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
