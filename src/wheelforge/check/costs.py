"""What device code costs: its bytes by target and by kernel template, and what dropping a target loses."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from wheelforge.binary.inventory import Binary, Image, Inventory, may_meet_tegra
from wheelforge.check.coverage.loading import NOTHING, LoadUnit, seems_stub, uncompilable, union, units_of
from wheelforge.check.names import short_name
from wheelforge.check.vendor import vendored_libraries
from wheelforge.cuda import Gpu, Target
from wheelforge.cuda.gpu import KNOWN_GPUS
from wheelforge.cuda.target import best_target

NO_KERNEL = "(no known kernel)"
_ARGUMENTS = re.compile(r"[<(].*", re.DOTALL)
FUTURE_GPU = Gpu(990)
"""Stands for the GPUs that do not exist yet, which only PTX can serve."""


class Cost(NamedTuple):
    """What one target takes up."""

    kernels: int
    """Distinct names, counted in each binary."""
    bytes: int


def images_by_target(binary: Binary) -> dict[str, list[Image]]:
    """Group a binary's images by target: machine code first, then PTX, then what is neither."""
    found = defaultdict(list)
    for image in sorted(binary.images, key=_order):
        found[_target_name(image)].append(image)
    return dict(found)


def target_names(binaries: Iterable[Binary]) -> list[str]:
    """List the targets of these binaries, in the order of `images_by_target`."""
    examples = {}
    for binary in binaries:
        for image in binary.images:
            examples[image.kind, image.target] = image
    return list(dict.fromkeys(map(_target_name, sorted(examples.values(), key=_order))))


def tally(binaries: Sequence[Binary]) -> dict[str, Cost]:
    """Count the kernels and bytes of each target, over all the binaries."""
    kernels: Counter[str] = Counter()
    size: Counter[str] = Counter()
    for binary in binaries:
        for name, images in images_by_target(binary).items():
            kernels[name] += len(union(image.kernels for image in images))
            size[name] += sum(image.size for image in images)
    return {name: Cost(kernels[name], size[name]) for name in target_names(binaries)}


def _target_name(image: Image) -> str:
    if image.target is None:
        return "unknown"
    if image.kind in ("sass", "ptx"):
        return str(image.target)
    return f"{image.kind}_{image.target.arch}"


def _order(image: Image) -> tuple[int, int, str]:
    if image.target is None:
        return (4, 0, "")
    return (("sass", "ptx", "lto", "other").index(image.kind), image.target.sm, image.target.suffix)


class TemplateSize(NamedTuple):
    name: str
    kernels: int
    """The number of its instantiations: distinct names, counted in each binary."""
    bytes: int
    raw_bytes: int


def binaries_to_list(inventory: Inventory) -> list[Binary]:
    """Select the binaries with device code, or with damage that may hide some."""
    return [binary for binary in inventory.binaries if binary.images or binary.problems]


def own_binaries(inventory: Inventory) -> list[Binary]:
    """Select those of the listed binaries that are not NVIDIA's libraries."""
    vendored = vendored_libraries(inventory)
    return [binary for binary in binaries_to_list(inventory) if binary.path not in vendored]


def unread_reasons(binary: Binary) -> list[str]:
    """Say why some of a binary's device code could not be read."""
    undecoded = [image.undecoded for image in binary.images if image.undecoded]
    return [*binary.problems, *dict.fromkeys(undecoded)]


def raw_size(image: Image) -> int:
    """Return an image's size without the fatbin's compression."""
    return image.unpacked_size or image.size


def raw_by_target(binaries: Iterable[Binary]) -> Counter[str]:
    """Sum each target's bytes, without the fatbin's compression."""
    sizes: Counter[str] = Counter()
    for binary in binaries:
        for target, images in images_by_target(binary).items():
            sizes[target] += sum(map(raw_size, images))
    return sizes


def by_template(binaries: Iterable[Binary]) -> list[TemplateSize]:
    """Estimate the bytes of each kernel template, the largest first.

    An image is compressed as a whole, so its kernels share its bytes by the size of their code.
    """
    template_of = cache(_template)
    kernels: Counter[str] = Counter()
    stored: dict[str, float] = defaultdict(float)
    raw: dict[str, float] = defaultdict(float)
    for binary in binaries:
        distinct: set[str] = set()
        for image in binary.images:
            distinct |= image.kernels
            weights: Counter[str] = Counter()
            for kernel in image.kernels:
                weights[template_of(kernel)] += image.code_sizes[kernel] if image.code_sizes else 1
            if not weights:
                weights[NO_KERNEL] = 1
            total = weights.total()
            for template, weight in weights.items():
                stored[template] += image.size * weight / total
                raw[template] += raw_size(image) * weight / total
        kernels.update(map(template_of, distinct))
    sizes = [TemplateSize(name, kernels[name], round(stored[name]), round(raw[name])) for name in stored]
    return sorted(sizes, key=lambda size: (-size.bytes, size.name))


def _template(kernel: str) -> str:
    return _ARGUMENTS.sub("", short_name(kernel)) or kernel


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


def drop_effects(binaries: Sequence[Binary]) -> dict[str, dict[Gpu, DropEffect]]:
    """Work out what dropping each target does to each GPU. A target that no GPU loads has no entry."""
    units = [units_of(binary) for binary in binaries]
    found: dict[str, dict[Gpu, DropEffect]] = defaultdict(dict)
    for gpu in _possible_gpus(binaries):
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


def _possible_gpus(binaries: Sequence[Binary]) -> list[Gpu]:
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
