"""NVIDIA's libraries and torch: where a build gets each, and the wheel that brings it to users."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from wheelforge.cuda import Toolkit
from wheelforge.matrix.cell import Cell


@dataclass(frozen=True)
class Library:
    conda: str
    sonames: tuple[str, ...]
    project: str
    """Its name on PyPI, between `nvidia-` and the suffix."""
    in_toolkit: bool = True
    """From CUDA 13 on, the toolkit's wheels have no suffix and share one folder."""

    def distribution(self, cuda: Toolkit) -> str:
        return f"nvidia-{self.project}" + ("" if self._unified(cuda) else f"-cu{cuda.major}")

    def folder(self, cuda: Toolkit) -> str:
        """Where its wheel puts it, below site-packages."""
        return (
            f"nvidia/cu{cuda.major}/lib"
            if self._unified(cuda)
            else f"nvidia/{self.project.replace('-', '_')}/lib"
        )

    def requirement(self, cuda: Toolkit, built_with: str | None) -> str:
        """The minor release that the wheel was linked against, or a later one with the same soname."""
        if built_with is None:
            major = f">={cuda.major},<{cuda.major + 1}" if self.project == "cuda-runtime" else ""
            return self.distribution(cuda) + major
        major, minor = built_with.split(".")[:2]
        return f"{self.distribution(cuda)}>={major}.{minor},<{int(major) + 1}"

    def _unified(self, cuda: Toolkit) -> bool:
        return self.in_toolkit and cuda.major >= 13


LIBRARIES = {
    "cudart": Library("cuda-cudart-dev", ("libcudart.so*",), "cuda-runtime"),
    "cublas": Library("libcublas-dev", ("libcublas.so*", "libcublasLt.so*", "libnvblas.so*"), "cublas"),
    "cufft": Library("libcufft-dev", ("libcufft.so*", "libcufftw.so*"), "cufft"),
    "curand": Library("libcurand-dev", ("libcurand.so*",), "curand"),
    "cusolver": Library("libcusolver-dev", ("libcusolver.so*", "libcusolverMg.so*"), "cusolver"),
    "cusparse": Library("libcusparse-dev", ("libcusparse.so*",), "cusparse"),
    "nvrtc": Library("cuda-nvrtc-dev", ("libnvrtc.so*", "libnvrtc-builtins.so*"), "cuda-nvrtc"),
    "nvjitlink": Library("libnvjitlink-dev", ("libnvJitLink.so*",), "nvjitlink"),
    "nvjpeg": Library("libnvjpeg-dev", ("libnvjpeg.so*",), "nvjpeg"),
    "npp": Library("libnpp-dev", ("libnpp*.so*",), "npp"),
    "cufile": Library("libcufile-dev", ("libcufile.so*", "libcufile_rdma.so*"), "cufile"),
    "nvtx": Library("cuda-nvtx-dev", ("libnvToolsExt.so*", "libnvtx3interop.so*"), "nvtx"),
    "cudnn": Library("libcudnn-dev", ("libcudnn*.so*",), "cudnn", in_toolkit=False),
    "nccl": Library("nccl", ("libnccl.so*",), "nccl", in_toolkit=False),
}
DRIVER_SONAMES = ("libcuda.so*", "libnvidia-*.so*", "libnvcuvid.so*")
TORCH_SONAMES = (
    "libtorch.so",
    "libtorch_*.so",
    "libc10.so",
    "libc10_cuda.so",
    "libshm.so",
    "libcaffe2_nvrtc.so",
)


def matches(soname: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(soname, pattern) for pattern in patterns)


def never_bundled(with_torch: bool) -> list[str]:
    """What auditwheel must leave out. torch brings OpenMP, and a second one would not share its threads."""
    nvidia = [soname for library in LIBRARIES.values() for soname in library.sonames]
    return [*DRIVER_SONAMES, *nvidia, *TORCH_SONAMES, *(["libgomp.so*"] if with_torch else [])]


def index_for_torch(cell: Cell) -> str:
    """Where torch comes from when the usual index has no build for the cell's CUDA."""
    return cell.torch_index or f"https://download.pytorch.org/whl/{cell.cuda.tag}"
