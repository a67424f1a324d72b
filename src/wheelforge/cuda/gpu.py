"""GPUs, identified by compute capability, and the names that users give them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from wheelforge.cuda.products import PRODUCTS, TEGRA, Products, capabilities_named, has_arm_cpu
from wheelforge.support.errors import InputError

_UNKNOWN = Products("", None)
_RENAMED = {101: 110, 110: 101}
RENAMING = "10.1 and 11.0 are one GPU, Thor, which CUDA 13 renamed."
_NUMBER = re.compile(r"(?:sm_?)?([3-9]|1[0-9])\.?([0-9])")
# What `nvidia-smi -L` and `nvidia-smi --query-gpu=name --format=csv` print around the names.
_NVIDIA_SMI_DECORATION = re.compile(
    r"\bGPU [0-9]+:|\(UUID: [\w/-]+\)|\Aname\r?\n"
    r"|\bMIG \S+\s+Device\s+[0-9]+:"  # A slice of the GPU above it.
)
_MAX_WORDS_IN_NAME = 10


@dataclass(frozen=True, order=True)
class Gpu:
    """A compute capability, held as its SM number: 8.9 is 89."""

    sm: int

    @classmethod
    def parse(cls, text: str) -> "Gpu":
        """Read `8.9`, `89`, `sm_89` or a product name such as `RTX 4090`."""
        gpus = gpus_named(text)
        if not gpus:
            raise _not_a_gpu(text)
        if len(gpus) > 1:
            raise InputError(f"{text!r} is more than one GPU: write one of {', '.join(map(str, gpus))}")
        return gpus[0]

    @property
    def major(self) -> int:
        return self.sm // 10

    @property
    def products(self) -> str:
        """The best-known products with this GPU, such as `RTX 40, L40`. Empty if none is known."""
        return PRODUCTS.get(self.sm, _UNKNOWN).summary

    @property
    def is_tegra(self) -> bool:
        return self.sm in TEGRA

    @property
    def other_number(self) -> "Gpu | None":
        """The same GPU, as other CUDA releases call it."""
        return Gpu(_RENAMED[self.sm]) if self.sm in _RENAMED else None

    def is_newer_than(self, driver: int) -> bool:
        """Whether the driver predates this GPU."""
        first = PRODUCTS.get(self.sm, _UNKNOWN).first_driver
        return first is not None and driver < first

    def why_not_with(self, driver: int) -> str | None:
        """Say why this driver cannot run this GPU at all. None if it may."""
        products = PRODUCTS.get(self.sm, _UNKNOWN)
        if self.is_newer_than(driver):
            return f"No driver before {products.first_driver} supports {self} ({products.summary})."
        if products.last_driver and driver > products.last_driver:
            return f"No driver after {products.last_driver} supports {self} ({products.summary})."
        return None

    def __str__(self) -> str:
        return f"{self.major}.{self.sm % 10}"


COMPILED_GPUS = tuple(Gpu(sm) for sm in PRODUCTS)
"""Every GPU that some CUDA release has machine code for."""
KNOWN_GPUS = tuple(gpu for gpu in COMPILED_GPUS if gpu.products)
"""The GPUs that reports list by default: all but 8.8, of which no product is known."""


@dataclass(frozen=True)
class NamedGpu:
    """A GPU with the name that it was asked for by, which may tell more than its number."""

    gpu: Gpu
    name: str

    @property
    def needs_arm(self) -> bool:
        """Whether the name implies an Arm CPU. A bare compute capability implies no CPU."""
        if _NUMBER.fullmatch(self.name.lower()):
            return False
        return self.gpu.is_tegra or has_arm_cpu(self.name)


@lru_cache(maxsize=4096)
def gpus_named(name: str) -> tuple[Gpu, ...]:
    """Return the GPUs that one number, product or architecture stands for. Empty if it is not known."""
    if number := _NUMBER.fullmatch(name.strip().lower()):
        return (Gpu(int(number[1] + number[2])),)
    return tuple(map(Gpu, capabilities_named(name)))


def parse_gpus(text: str) -> tuple[NamedGpu, ...]:
    """Read a list of numbers, products and architectures. It may be empty."""
    found = []
    for item in re.split(r"[,;\n]", _NVIDIA_SMI_DECORATION.sub(",", text)):
        for name in _split_names(item.split()):
            for gpu in gpus_named(name):
                found.append(NamedGpu(gpu, name))
    return tuple(found)


def _split_names(words: list[str]) -> Iterator[str]:
    """Split a list at spaces, and take the longest name each time.

    Spaces separate GPUs, as in `8.0 H100`, and also occur inside names, as in `RTX 4090`.
    """
    start = 0
    while start < len(words):
        for end in range(min(len(words), start + _MAX_WORDS_IN_NAME), start, -1):
            name = " ".join(words[start:end])
            if gpus_named(name):
                break
        else:
            raise _not_a_gpu(" ".join(words[start:]))
        yield name
        start = end


def _not_a_gpu(text: str) -> InputError:
    advice = "write a compute capability (8.9), a name (H100, RTX 4090) or an architecture (Ampere)"
    return InputError(f"{text!r} is not a GPU: {advice}")
