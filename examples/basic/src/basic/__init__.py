"""Three small kernels. Each raises RuntimeError where the GPU cannot run it."""

from array import array
from collections.abc import Sequence

from basic import _C


def saxpy(a: float, x: Sequence[float], y: Sequence[float]) -> list[float]:
    return array("f", _C.saxpy(a, array("f", x).tobytes(), array("f", y).tobytes())).tolist()


def histogram(data: bytes) -> list[int]:
    return array("I", _C.histogram(data)).tolist()


def max_relu(a: Sequence[int], b: Sequence[int]) -> tuple[int, int]:
    """The greatest of all values and zero, and the `__CUDA_ARCH__` of the code that found it."""
    return _C.max_relu(array("i", a).tobytes(), array("i", b).tobytes())
