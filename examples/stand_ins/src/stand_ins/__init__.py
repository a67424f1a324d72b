import ctypes
from pathlib import Path

_LIBRARIES = {
    path.stem.removeprefix("lib"): ctypes.CDLL(str(path)) for path in Path(__file__).parent.glob("*.so")
}


def total(values, kernels="portable"):
    """Add up to 32 integers. `kernels="ampere"` needs a GPU of compute capability 8.x."""
    function = _LIBRARIES[kernels].total
    function.restype = ctypes.c_char_p
    result = ctypes.c_int()
    if error := function((ctypes.c_int * len(values))(*values), len(values), ctypes.byref(result)):
        raise RuntimeError(error.decode())
    return result.value
