"""Which binaries a report lists, and where their bytes go: by target and by kernel template."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from wheelforge.binary.inventory import Binary, Image, Inventory
from wheelforge.check.names import short_name
from wheelforge.check.tally import images_by_target
from wheelforge.check.vendor import vendored_libraries

NO_KERNEL = "(no known kernel)"
_ARGUMENTS = re.compile(r"[<(].*", re.DOTALL)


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
