from ctypes import CDLL, byref, c_float
from pathlib import Path

_library = CDLL(str(Path(__file__).with_name("liboperators.so")))

OPERATORS = tuple(name for name in ("negate", "gelu", "sigmoid") if hasattr(_library, f"run_{name}"))
"""Those that this build has."""


def apply(operator, number):
    value = c_float(number)
    if status := getattr(_library, f"run_{operator}")(byref(value)):
        raise RuntimeError(f"CUDA error {status}")
    return value.value
