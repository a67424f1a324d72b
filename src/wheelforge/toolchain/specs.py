"""What to ask conda-forge for. Each function gives the specs of one environment."""

from collections.abc import Sequence

from wheelforge.cuda import Toolkit
from wheelforge.cuda.libraries import LIBRARIES
from wheelforge.plan.python import PythonVersion
from wheelforge.platform import Platform
from wheelforge.toolchain.cuobjdump import cuobjdump_version

TOOLS_PYTHON = "3.12"
TOOLS = (f"python={TOOLS_PYTHON}", "cmake>=4", "ninja", "make", "git", "patchelf")
"""Programs for every build, and the Python that runs auditwheel and the compiler launcher."""
OLD_RUNTIME = ("libstdcxx-ng=7.5.0", "libgcc-ng=7.5.0")
"""The C++ runtime that manylinux_2_28 may count on."""
REPAIR_TOOLS = ("auditwheel>=6.5",)
SCCACHE = ("sccache",)
FRONTEND = ("build", "pip")


def compiler_specs(cuda: Toolkit | None, target: Platform, libraries: Sequence[str] = ()) -> list[str]:
    subdir = target.conda_subdir
    if cuda is None:
        return [f"gxx_{subdir}", f"sysroot_{subdir}=2.28"]
    return [
        f"cuda-version={cuda}",
        "cuda-nvcc",
        "cuda-cudart-dev",
        "cuda-cudart-static",
        "cuda-driver-dev",
        # A release newer than our table says itself which gcc it takes.
        f"gxx_{subdir}<{cuda.release.max_gcc + 1}" if cuda.is_known else f"gxx_{subdir}",
        f"sysroot_{subdir}=2.28",
        *(LIBRARIES[name].conda for name in sorted(libraries)),
    ]


def package_specs(cuda: Toolkit | None, packages: Sequence[str]) -> list[str]:
    """The matrix's `packages`, in their builds for the cell's CUDA where they have any."""
    pinned_cuda = [f"cuda-version={cuda}"] if cuda else []
    return [*pinned_cuda, "pkg-config", *sorted(packages)]


def python_specs(python: str) -> list[str]:
    version = PythonVersion.parse(python)
    return [f"python={version.number}", f"python_abi {version.number}.* *_{version.abi_tag}"]


def cuobjdump_specs(cuda: Toolkit) -> list[str]:
    return [f"cuda-cuobjdump={cuobjdump_version(cuda)}"]


def image_specs(platform: Platform) -> list[str]:
    shell = ("bash", "coreutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which")
    return [*shell, "libzlib", f"sysroot_{platform.conda_subdir}=2.28"]
