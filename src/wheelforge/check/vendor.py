"""Telling NVIDIA's libraries from a project's own, and which project on PyPI publishes each."""

import re

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.contents import distribution_of, is_wheel
from wheelforge.cuda.libraries import is_nvidia_file_name

_RUNTIME = re.compile(r"libcudart(?:[-.][0-9a-f]+)*\.so\.([0-9]+)[.0-9]*|cudart64_(1[0-9])[0-9]?[-.].*")
# CUPTI's own, which it also brings into its helper libraries and into whatever links it statically.
_PROFILER_KERNELS = frozenset(("tools_dummyInitialize", "tools_l2flush", "tools_memcmp", "graphTraceKernel"))
_LIBRARY_IN_KERNEL = re.compile(r"cu(?:blas|solver|sparse|dnn|fft)")
# Many of those libraries' kernels name an architecture or a LAPACK routine instead.
_LIBRARY_STYLE = re.compile(r"(?:maxwell|volta|turing|ampere|hopper)_|xmma|cutlass_[0-9]|magma|getrf|geqr")
_TELLING_SHARE = 1 / 4
# Where the project on PyPI is not named as the library is.
PROJECTS = {
    "cudart": "cuda_runtime",
    "nvrtc": "cuda_nvrtc",
    "cupti": "cuda_cupti",
    "cublaslt": "cublas",
    "nvblas": "cublas",
    "cufftw": "cufft",
    "cusolvermg": "cusolver",
    "cutensormg": "cutensor",
    "mathdx": "libmathdx",
    "nvinfer": "tensorrt",
}
NVIDIA_PROJECT = re.compile(r"(?:nvidia_)?(?P<project>\w*?)(?:_cu(?P<major>[0-9]+))?(?:_libs)?")


def vendored_libraries(inventory: Inventory) -> frozenset[str]:
    """Return the paths of NVIDIA's libraries that were copied into a wheel. A loose file has none."""
    if not is_wheel(inventory):
        return frozenset()
    distribution = distribution_of(inventory)
    paths = set()
    for binary in filter(is_nvidia_binary, inventory.binaries):
        in_nvidias_wheel = distribution.startswith("nvidia_") and binary.path.startswith("nvidia/")
        if not in_nvidias_wheel and not publishes(distribution, binary.path.rpartition("/")[2]):
            paths.add(binary.path)
    return frozenset(paths)


def is_nvidia_name(name: str) -> bool:
    """Whether a Linux library is named as one of NVIDIA's, with or without a version."""
    return is_nvidia_file_name(f"{name}.0")


def is_nvidia_file(binary: Binary) -> bool:
    """Whether a binary is one of NVIDIA's libraries, by its file name and any soname."""
    if binary.soname and not is_nvidia_file_name(binary.soname):
        return False
    name = binary.path.rpartition("/")[2]
    # A wheel holds no links, so the linker's name for a library, libcupti.so, is one more copy of it.
    is_linker_name = binary.soname is not None and binary.soname.startswith(f"{name}.")
    return is_linker_name or is_nvidia_file_name(name)


def are_profiler_kernels(kernels: frozenset[str]) -> bool:
    """Whether all of these kernels are CUPTI's."""
    return bool(kernels) and kernels <= _PROFILER_KERNELS


def is_nvidia_binary(binary: Binary) -> bool:
    """Whether a binary is one of NVIDIA's libraries, or holds only the kernels that CUPTI brings."""
    kernel_sets = [image.kernels for image in binary.images if image.kernels]
    return is_nvidia_file(binary) or (bool(kernel_sets) and all(map(are_profiler_kernels, kernel_sets)))


def mention_nvidia_library(kernels: frozenset[str]) -> bool:
    """Whether a good share of the kernels have cuBLAS or its like in their names."""
    named = sum(1 for kernel in kernels if _LIBRARY_IN_KERNEL.search(kernel))
    return named > _TELLING_SHARE * len(kernels)


def resemble_nvidia_library(kernels: frozenset[str]) -> bool:
    """Whether a good share of the kernels are named in the style of NVIDIA's libraries.

    This is weaker evidence, for a binary that is known to hold such a library.
    """
    named = sum(1 for kernel in kernels if _LIBRARY_IN_KERNEL.search(kernel) or _LIBRARY_STYLE.search(kernel))
    return named > _TELLING_SHARE * len(kernels)


def runtime_major(binary: Binary) -> int | None:
    """Return the major version of the shared CUDA runtime that a binary links, if it links one."""
    for name in binary.needed:
        if found := _RUNTIME.fullmatch(name):
            return int(found[1] or found[2])
    return None


def library_stem(file_name: str) -> str:
    """Reduce `libcublasLt.so.12` to `cublaslt`."""
    return file_name.partition(".")[0].removeprefix("lib").lower()


def project_of(file_name: str) -> str:
    """Return the project that publishes a library, without `nvidia_` and the CUDA suffix."""
    family = re.split(r"[-_]", library_stem(file_name))[0]
    return "npp" if family.startswith("npp") else PROJECTS.get(family, family)


def publishes(distribution: str, file_name: str) -> bool:
    """Whether a distribution, given by its escaped name such as `cutensor_cu12`, is this library's."""
    project = project_of(file_name)
    found = NVIDIA_PROJECT.fullmatch(distribution)
    return found is not None and found["project"] in (project, f"lib{project}")
