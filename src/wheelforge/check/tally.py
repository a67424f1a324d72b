"""Counting kernels and bytes by target, to show what an architecture costs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from wheelforge.binary.inventory import Binary, Image


class Cost(NamedTuple):
    """What one target takes up."""

    kernels: int
    """Distinct names, counted in each binary."""
    bytes: int


def images_by_target(binary: Binary) -> dict[str, list[Image]]:
    """Group a binary's images by target: machine code first, then PTX, then what is neither."""
    found = defaultdict(list)
    for image in sorted(binary.images, key=_order):
        found[_name(image)].append(image)
    return dict(found)


def target_names(binaries: Iterable[Binary]) -> list[str]:
    """Return the keys of `tally`, without the work of counting."""
    examples = {}
    for binary in binaries:
        for image in binary.images:
            examples[image.kind, image.target] = image
    return list(dict.fromkeys(map(_name, sorted(examples.values(), key=_order))))


def tally(binaries: Iterable[Binary]) -> dict[str, Cost]:
    """Count the kernels and bytes of each target, over all the binaries."""
    kernels: Counter[str] = Counter()
    size: Counter[str] = Counter()
    order = {}
    for binary in binaries:
        for name, images in images_by_target(binary).items():
            distinct: set[str] = set()
            for image in images:
                distinct |= image.kernels
                size[name] += image.size
            kernels[name] += len(distinct)
            order[name] = _order(images[0])
    costs = {}
    for name in sorted(order, key=lambda name: order[name]):
        costs[name] = Cost(kernels[name], size[name])
    return costs


def _name(image: Image) -> str:
    if image.target is None:
        return "unknown"
    if image.kind in ("sass", "ptx"):
        return str(image.target)
    return f"{image.kind}_{image.target.arch}"


def _order(image: Image) -> tuple[int, int, str]:
    if image.target is None:
        return (4, 0, "")
    return (("sass", "ptx", "lto", "other").index(image.kind), image.target.sm, image.target.suffix)
