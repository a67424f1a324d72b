"""The small parts of a CUDA install that nvcc does not need, but that projects take for granted."""

from collections.abc import Iterable, Sequence

from wheelforge.cuda import Toolkit
from wheelforge.platform import Platform
from wheelforge.toolchain import conda

PARTS = ("cuda-cuxxfilt", "cuda-nvml-dev", "cuda-nvprune", "cuda-nvtx-dev", "cuda-profiler-api")


def extras_specs(cuda: Toolkit) -> list[str]:
    return [f"{name} {cuda.major}.*" for name in PARTS]


def pin_extras(cuda: Toolkit, platform: Platform) -> dict[str, str]:
    """Without their requirements, which the compilers bring. A part that the channel lacks is left out."""
    offered = conda.offered(extras_specs(cuda), platform)
    return {file: offered[file] for file in nearest_releases(offered, cuda)}


def nearest_releases(oldest_first: Iterable[str], cuda: Toolkit) -> Sequence[str]:
    """Of each package, the file for this CUDA; else for the nearest earlier one; else for the next."""

    def distance(file: str) -> tuple[bool, int]:
        _, _, version, _ = conda.split_file(file)
        minor = int(version.split(".")[1])
        return minor > cuda.minor, abs(minor - cuda.minor)

    chosen: dict[str, str] = {}
    for file in oldest_first:
        _, name, _, _ = conda.split_file(file)
        if name not in chosen or distance(file) <= distance(chosen[name]):
            chosen[name] = file
    return sorted(chosen.values())
