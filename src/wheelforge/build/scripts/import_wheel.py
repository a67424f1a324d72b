"""`import_wheel NAME...`: import each module, then load each library, which is named by its path."""

import ctypes
import importlib
import os
import sys
import sysconfig
import traceback


def load(library: str) -> None:
    module, _, suffix = library.replace("/", ".").partition(
        ".cpython-" if ".cpython-" in library else ".abi3"
    )
    module = module if suffix else module.removesuffix(".so")
    if library.endswith(".so") and all(part.isidentifier() for part in module.split(".")):
        try:
            importlib.import_module(module)
        except ImportError as error:
            # By then the loader has mapped it and bound its symbols: it is a plain library.
            if "does not define module export function" not in str(error):
                raise
    else:
        ctypes.CDLL(f"{sysconfig.get_path('platlib')}/{library}")


def load_alone(library: str) -> bool:
    """In a process of its own, since libraries meant as alternatives may clash."""
    child = os.fork()
    if child == 0:
        try:
            load(library)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def main(names: list[str]) -> None:
    for name in names:
        if not name.startswith("./"):
            importlib.import_module(name)
        elif not load_alone(name[2:]):
            raise ImportError(f"cannot load {name[2:]}")
        print("loaded", name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
