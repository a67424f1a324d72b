"""Build multi-architecture CUDA wheels, and prove which kernels run on which GPU."""

import importlib

TYPE_CHECKING = False  # Importing typing would be most of the time that this package takes to import.
if TYPE_CHECKING:
    from wheelforge.api import check_file, format_result, inspect_file
    from wheelforge.check.result import FileResult, Finding, GpuResult
    from wheelforge.check.tally import Cost
    from wheelforge.errors import InputError, WheelforgeError

__all__ = [
    "Cost",
    "FileResult",
    "Finding",
    "GpuResult",
    "InputError",
    "WheelforgeError",
    "check_file",
    "format_result",
    "inspect_file",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = (importlib.import_module(f"{__name__}.{home}") for home in ("errors", "check.result", "api"))
        return next(getattr(home, name) for home in homes if hasattr(home, name))

    def __dir__() -> list[str]:
        return __all__
