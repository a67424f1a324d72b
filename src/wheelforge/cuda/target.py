"""Targets, which are what nvcc emits (SASS or PTX for one architecture), and the one that a GPU loads."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from wheelforge.cuda.gpu import Gpu
from wheelforge.support.errors import InputError

_SPELLING = re.compile(
    r"(?P<prefix>sm_?|compute_?)?(?P<major>[2-9]|1[0-9])\.?(?P<minor>[0-9])(?P<suffix>[af]?)"
    r"(?P<form>\+ptx|-real|-virtual)?"
)

PORTABLE_LIMIT = 48 * 1024
"""The static shared memory that a kernel may have for every plain and `f` target, whatever the GPU has."""

# As ptxas 13.0 states them when it refuses a kernel.
_LARGEST_LIMIT = 227 * 1024
_SMALLER_LIMITS = {120: 99 * 1024, 121: 99 * 1024}


@dataclass(frozen=True, order=True)
class Target:
    """Machine code or PTX for one architecture.

    `sm_90a` is Target(90, "a"), and `compute_90` is Target(90, ptx=True).
    """

    sm: int
    suffix: str = ""
    ptx: bool = False

    @property
    def arch(self) -> str:
        """The SM number with its suffix, such as `90a`."""
        return f"{self.sm}{self.suffix}"

    @property
    def gpu(self) -> Gpu:
        """The GPU that this target names."""
        return Gpu(self.sm)

    def runs_on(self, gpu: Gpu) -> bool:
        """Whether the driver can load this code there, given that it knows the PTX version."""
        if gpu.sm == self.sm:
            return True
        if self.suffix == "a" or gpu.sm < self.sm:
            return False
        if self.ptx and not self.suffix:
            return True
        # NVIDIA promises no binary compatibility to or from Tegra parts, and they form families of their own.
        return gpu.major == self.gpu.major and not (gpu.is_tegra or self.gpu.is_tegra)

    @property
    def preference(self) -> tuple[bool, int, int]:
        """A sort key: of the images in a fatbin that a GPU can run, the driver loads the greatest."""
        return (not self.ptx, self.sm, ("", "f", "a").index(self.suffix))

    def __str__(self) -> str:
        prefix = "compute" if self.ptx else "sm"
        return f"{prefix}_{self.arch}"


def parse_targets(text: str) -> tuple[Target, ...]:
    """Read one target, or a list pasted from a shell variable, in the order written."""
    words = re.findall(r"[^;,\s]+", text)
    if not words:
        raise InputError("no target is given: write one such as 80, 90a or 90+ptx")
    targets: list[Target] = []
    for word in words:
        targets += _parse_word(word)
    return tuple(dict.fromkeys(targets))


def _parse_word(word: str) -> tuple[Target, ...]:
    if word.lower() in ("native", "all", "all-major"):
        raise InputError(
            f"{word!r} is refused: a release must not depend on the builder's GPU or nvcc. List targets"
        )
    found = _SPELLING.fullmatch(word.lower())
    virtual = found is not None and (found["prefix"] or "").startswith("compute")
    if found is None or (virtual and found["form"] in ("+ptx", "-real")):
        raise InputError(f"{word!r} is not a target: write one such as 80, 8.6, 90a, 90+ptx or compute_90")
    sm = int(found["major"] + found["minor"])
    sass = Target(sm, found["suffix"])
    ptx = Target(sm, found["suffix"], ptx=True)
    if virtual or found["form"] == "-virtual":
        return (ptx,)
    if found["form"] == "+ptx":
        return (sass, ptx)
    return (sass,)


def best_target(targets: Iterable[Target], gpu: Gpu, stand_ins: Mapping[Gpu, Target]) -> Target | None:
    """Return the target that the driver would load on this GPU. A GPU's stand-in counts as runnable on it."""
    return _best_target(tuple(targets), gpu, stand_ins.get(gpu))


@lru_cache(maxsize=4096)  # A large wheel has thousands of fatbins, and few lists of targets.
def _best_target(targets: tuple[Target, ...], gpu: Gpu, stand_in: Target | None) -> Target | None:
    runnable = [target for target in targets if target.runs_on(gpu) or target == stand_in]
    return max(runnable, key=lambda target: target.preference, default=None)


def static_limit(target: Target) -> int:
    """Return the most static shared memory, in bytes, that a kernel for this target may have."""
    if target.suffix != "a":
        return PORTABLE_LIMIT
    return _SMALLER_LIMITS.get(target.sm, _LARGEST_LIMIT)
