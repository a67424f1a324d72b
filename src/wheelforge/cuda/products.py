"""NVIDIA's names for its GPUs. Compute capabilities are SM numbers here: 8.9 is 89."""

import re
from typing import NamedTuple


class Products(NamedTuple):
    """The GPUs of one compute capability."""

    summary: str
    pattern: str | None
    """A regular expression for their names, as `_normalize` leaves them."""
    first_driver: int | None = None
    """The first driver to support them; where sources differ, the older.

    None for GPUs from before CUDA 11, and for most Jetsons.
    """
    last_driver: int | None = None


PRODUCTS: dict[int, Products] = {
    35: Products("K20, K40", r"k20x?[cm]?|k40[cdmst]?", last_driver=470),
    37: Products("K80", r"k80", last_driver=470),
    50: Products("GTX 750, M10", r"gtx750|gtx9[56]0m|m10", last_driver=580),
    52: Products("GTX 900, M60", r"gtx9[5-8]0|gtxtitanx|m[46]0?|quadrom[2456]000", last_driver=580),
    53: Products("Jetson Nano", r"jetson(nano|tx1)|tegrax1"),
    60: Products("P100", r"(quadro)?g?p100", last_driver=580),
    61: Products(
        "GTX 10, P40", r"gtx10([5-8]0)?|gt1030|p40?|p6|titanx(p|pascal)|quadrop[0-9]{3,4}", last_driver=580
    ),
    62: Products("Jetson TX2", r"jetsontx2|tegrax2"),
    70: Products("V100", r"(quadro)?g?v100(s|d?x?)|titanv", last_driver=580),
    72: Products("Jetson Xavier", r"(jetson)?(agx)?xavier(nx)?"),
    75: Products(
        "RTX 20, T4",
        r"rtx20([678]0)?|gtx16([356]0)?|t4g?|t10|titanrtx|quadrortx[3-8]000|mx[45]50"
        r"|(quadro)?t([456]00|550|1[02]00|2000)",
    ),
    80: Products("A100", r"a[18]00d?x?|a30x?", 450),
    86: Products(
        "RTX 30, A10",
        r"rtx30([5-9]0)?|rtx2050|mx570a?|a10[gm]?|a16|a2|a40|(rtx)?a[1-6][05]00h?|rtxa[45]00",
        455,
    ),
    87: Products("Jetson Orin", r"(jetson)?(agx)?orin(nano|nx)?"),
    88: Products("", None),
    89: Products(
        "RTX 40, L40",
        r"rtx40([5-9]0)?|rtx4090d|rtx3050a|l[24]0?|l40[gs]|rtx[0-9]{3,4}e?ada|(ada)?lovelace",
        520,
    ),
    90: Products("H100, H200", r"h[18]00(l|xm)?|h200?x?|gh200|gracehopper", 520),
    100: Products("B200", r"b[12]00|gb200", 570),
    101: Products("Thor, CUDA 12", None),
    103: Products("B300", r"g?b300", 575),
    107: Products("Rubin", r"verarubin", 580),
    110: Products("Jetson Thor", r"(jetson|drive)?(agx)?thor|jetsont[45]000", 580),
    120: Products("RTX 50", r"rtx50([5-9]0)?|rtx5090d(v2)?|rtx(pro[0-9]{3,4}d?|6000d)", 570),
    121: Products("DGX Spark", r"gb10|(dgx)?spark", 575),
}
TEGRA = frozenset({53, 62, 72, 87, 101, 110})
# Without the Tegra parts, which need code and wheels of their own.
ARCHITECTURES = {
    "kepler": (35, 37),
    "maxwell": (50, 52),
    "pascal": (60, 61),
    "volta": (70,),
    "turing": (75,),
    "ampere": (80, 86),
    "ada": (89,),
    "hopper": (90,),
    "blackwell": (100, 103, 120, 121),
    "blackwell ultra": (103,),
    "rubin": (107,),
}
_WITH_ARM_CPU = re.compile(r"gh200|gb[23]00|gb10|(dgx)?spark|gracehopper|verarubin")
# What a product's full name, as nvidia-smi prints it, holds beyond the chip.
_NOISE_WORDS = re.compile(
    r"nvidia|geforce|tesla|ti\b|super|\b(?:"
    r"[0-9]+ ?gb?|hbm[0-9]e?|3e"  # Memory.
    r"|sxm[0-9]?|pcie|nvl[0-9]*|[dh]gxs?|fhhl|ls|ac|active|sff|oem|laptop|embedded|gpu|nvgpu"  # Form factor.
    r"|generation|architecture|server|workstation|with|max q|design|edition|developer kit"
    r"|grid|[0-9]+[acq]|mig [0-9cg.]+gb(?:\+me)?"  # vGPU and MIG profiles.
    r")\b"
)
# nvidia-smi's table cuts long names short, and half a word tells nothing.
_TRUNCATED_WORD = re.compile(r"\b\w*\.\.\.$")


def capabilities_named(name: str) -> tuple[int, ...]:
    """Return the SM numbers that a name stands for: one for a product, or those of an architecture."""
    normalized = _normalize(name)
    for architecture, capabilities in ARCHITECTURES.items():
        if normalized == architecture.replace(" ", ""):
            return capabilities
    for sm, products in PRODUCTS.items():
        # The word is part of "RTX PRO 6000 Blackwell", but "H100 Blackwell" is a list of two.
        chip = normalized.replace("blackwell", "") if sm >= min(ARCHITECTURES["blackwell"]) else normalized
        if products.pattern and re.fullmatch(products.pattern, chip):
            return (sm,)
    return ()


def has_large_pages(name: str) -> bool:
    """Whether this product is an Arm server, for which NVIDIA recommends a kernel with pages of 64 KiB."""
    return has_arm_cpu(name) and not re.search("gb10|spark", _normalize(name))


def has_arm_cpu(name: str) -> bool:
    """Whether this product shares its board with an Arm CPU, though others of its capability may not."""
    return _WITH_ARM_CPU.fullmatch(_normalize(name).replace("blackwell", "")) is not None


def _normalize(name: str) -> str:
    """Reduce a product's name to its chip: `NVIDIA GeForce RTX 4090 Laptop GPU` becomes `rtx4090`."""
    words = re.sub(r"[\s_()-]+", " ", name.lower()).strip()
    whole_words = _TRUNCATED_WORD.sub("", words).removesuffix("...")
    return _NOISE_WORDS.sub("", whole_words).replace(" ", "")
