"""A GPU is a compute capability that a user owns."""

import re
from dataclasses import dataclass

from wheelforge.errors import InputError

# Compute capability: (short description, product names as regular expressions without separators).
_PRODUCTS: dict[int, tuple[str, str]] = {
    35: ("K20, K40", r"k[24]0"),
    37: ("K80", r"k80"),
    50: ("GTX 750, M10", r"gtx750|m10"),
    52: ("GTX 900, M60", r"gtx9[5-8]0|m[46]0"),
    53: ("Jetson Nano", r"jetson(nano|tx1)"),
    60: ("P100", r"g?p100"),
    61: ("GTX 10, P40", r"gtx10([5-8]0)?|p40?"),
    62: ("Jetson TX2", r"jetsontx2"),
    70: ("V100", r"g?v100|titanv"),
    72: ("Jetson Xavier", r"(jetson)?(agx)?xavier(nx)?"),
    75: ("RTX 20, T4", r"rtx20([678]0)?|gtx16([56]0)?|t4"),
    80: ("A100", r"a[18]00|a30"),
    86: ("RTX 30, A10", r"rtx30([5-9]0)?|a10g?|a16|a2|a40|(rtx)?a[2456]000"),
    87: ("Jetson Orin", r"(jetson)?(agx)?orin(nano|nx)?"),
    89: ("RTX 40, L40", r"rtx40([5-9]0)?|l4|l20|l40s?|rtx[2456]000ada"),
    90: ("H100, H200", r"h[128]00|h20|gh200"),
    100: ("B200", r"b[12]00|gb200"),
    103: ("B300", r"g?b300"),
    110: ("Jetson Thor", r"(jetson)?(agx)?thor"),
    120: ("RTX 50", r"rtx50([5-9]0)?|rtxpro[456]000"),
    121: ("DGX Spark", r"gb10|(dgx)?spark"),
}
# What a product's full name, as nvidia-smi prints it, holds beyond the chip.
_TRIMMINGS = re.compile(
    r"nvidia|geforce|tesla|ti\b|super|\b(?:[0-9]+ ?gb|sxm[0-9]?|pcie|nvl|hbm[0-9]e?|laptop|gpu|generation"
    r"|blackwell|server|workstation|max-q|edition)\b"
)
_TEGRA = frozenset({53, 62, 72, 87, 101, 110})


@dataclass(frozen=True, order=True)
class Gpu:
    """A compute capability, held as its SM number: 8.9 is 89."""

    sm: int

    @classmethod
    def parse(cls, text: str) -> "Gpu":
        """Read `8.9`, `89`, `sm_89` or a product name such as `RTX 4090`."""
        word = text.strip().lower()
        if number := re.fullmatch(r"(?:sm_?)?([3-9]|1[0-9])\.?([0-9])", word):
            return cls(int(number[1] + number[2]))
        name = re.sub(r"[\s_-]", "", _TRIMMINGS.sub("", word))
        for sm, (_, pattern) in _PRODUCTS.items():
            if re.fullmatch(pattern, name):
                return cls(sm)
        raise InputError(
            f"{text!r} is not a GPU: write a compute capability (8.9) or a name (H100, RTX 4090)"
        )

    @property
    def major(self) -> int:
        return self.sm // 10

    @property
    def products(self) -> str:
        return _PRODUCTS.get(self.sm, ("", ""))[0]

    @property
    def is_tegra(self) -> bool:
        return self.sm in _TEGRA

    def __str__(self) -> str:
        return f"{self.major}.{self.sm % 10}"


KNOWN_GPUS = tuple(Gpu(sm) for sm in _PRODUCTS)
