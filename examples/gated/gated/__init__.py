from array import array
from importlib import import_module
from importlib.util import find_spec

HAS_CENTER = find_spec("gated._center") is not None


def _run(module, values):
    buffer = array("f", values)
    import_module(module).run(buffer)
    return buffer.tolist()


def square(values):
    return _run("gated._square", values)


def center(values):
    """Subtract the mean. Needs HAS_CENTER, and a GPU of compute capability 9.0 or later."""
    return _run("gated._center", values)
