"""Kernels and bytes by target: what an architecture costs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from wheelforge.binary.inventory import Binary, Image


class Cost(NamedTuple):
    kernels: int
    """Distinct names, counted in each binary."""
    bytes: int


def images_by_target(binary: Binary) -> dict[str, list[Image]]:
    """Machine code first, then PTX, then what is neither."""
    images = (image for fatbin in binary.fatbins for image in fatbin.images)
    found = defaultdict(list)
    for image in sorted(images, key=_order):
        found[_name(image)].append(image)
    return dict(found)


def tally(binaries: Iterable[Binary]) -> dict[str, Cost]:
    kernels: Counter[str] = Counter()
    size: Counter[str] = Counter()
    order = {}
    for binary in binaries:
        for name, images in images_by_target(binary).items():
            kernels[name] += len(set().union(*(image.kernels for image in images)))
            size[name] += sum(image.size for image in images)
            order[name] = _order(images[0])
    return {name: Cost(kernels[name], size[name]) for name in sorted(order, key=order.__getitem__)}


def _name(image: Image) -> str:
    if image.target is None:
        return "unknown"
    return str(image.target) if image.kind in ("sass", "ptx") else f"{image.kind}_{image.target.arch}"


def _order(image: Image) -> tuple[int, int, str]:
    if image.target is None:
        return (4, 0, "")
    return (("sass", "ptx", "lto", "other").index(image.kind), image.target.sm, image.target.suffix)
