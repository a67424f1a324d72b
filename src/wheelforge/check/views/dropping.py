"""What each GPU would load if one target were left out of the build."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from wheelforge.binary.inventory import Binary, may_meet_tegra
from wheelforge.check.coverage.loading import NOTHING, LoadUnit, seems_stub, uncompilable, units_of
from wheelforge.check.tally import images_by_target
from wheelforge.cuda import Gpu, Target
from wheelforge.cuda.gpu import KNOWN_GPUS
from wheelforge.cuda.target import best_target

FUTURE_GPU = Gpu(990)
"""Stands for the GPUs that do not exist yet, which only PTX can serve."""


@dataclass
class DropEffect:
    """What dropping a target does to one GPU that loads it."""

    lost_kernels: int = 0
    keeps_kernels: bool = False
    fallbacks: set[Target] = field(default_factory=set)
    """What the driver would load in its place."""

    @property
    def effect(self) -> Literal["lost", "partial", "jit", "native"]:
        if self.lost_kernels:
            return "partial" if self.keeps_kernels else "lost"
        return "jit" if any(target.ptx for target in self.fallbacks) else "native"


def changes_by_target(binaries: Sequence[Binary]) -> dict[str, dict[Gpu, DropEffect]]:
    """Work out what dropping each target does to each GPU. A target that no GPU loads has no entry."""
    units = [units_of(binary) for binary in binaries]
    found: dict[str, dict[Gpu, DropEffect]] = defaultdict(dict)
    for gpu in _gpus(binaries):
        for target, change in _changes_on(gpu, units).items():
            found[str(target)][gpu] = change
    return dict(found)


def undecided_targets(binaries: Sequence[Binary]) -> set[str]:
    """Find the targets with undecoded code, of which nothing tells what dropping them costs."""
    targets = set()
    for binary in binaries:
        for target, images in images_by_target(binary).items():
            if any(image.undecoded for image in images):
                targets.add(target)
    return targets


def _gpus(binaries: Sequence[Binary]) -> list[Gpu]:
    with_tegra = may_meet_tegra(binaries)
    gpus = {gpu for gpu in KNOWN_GPUS if with_tegra or not gpu.is_tegra}
    for binary in binaries:
        gpus.update(target.gpu for target in binary.targets)
    return [*sorted(gpus), FUTURE_GPU]


def _changes_on(gpu: Gpu, units_by_binary: Sequence[Sequence[LoadUnit]]) -> dict[Target, DropEffect]:
    @cache  # Thousands of fatbins share a few lists of targets.
    def first_and_second(targets: frozenset[Target]) -> tuple[Target | None, Target | None]:
        first = best_target(targets, gpu, {})
        return first, best_target(targets - {first} if first else (), gpu, {})

    changes: dict[Target, DropEffect] = defaultdict(DropEffect)
    in_use = set()
    for units in units_by_binary:
        lost: dict[Target, set[str]] = defaultdict(set)
        for unit in units:
            loaded, fallback = first_and_second(frozenset(unit.images))
            working = _working(unit, loaded)
            if loaded is None or not working:
                continue
            in_use.add(loaded)
            kept = working & _working(unit, fallback)
            lost[loaded] |= working - kept
            if fallback and kept:
                changes[loaded].keeps_kernels = True
                changes[loaded].fallbacks.add(fallback)
        for target, kernels in lost.items():
            changes[target].lost_kernels += len(kernels)
    if len(in_use) > 1:
        for change in changes.values():
            change.keeps_kernels = True
    return changes


def _working(unit: LoadUnit, target: Target | None) -> frozenset[str]:
    """Find the kernels that work in a target's image. One that is only a stub there does not."""
    if target is None or uncompilable(unit.images[target]):
        return NOTHING
    image = unit.images[target]
    return (image.kernels & unit.kernels) - seems_stub(image)
