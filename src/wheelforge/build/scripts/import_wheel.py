"""The import test: import a wheel's modules, and load its libraries.

Each argument is `MODULE`, `./LIBRARY`, or `?MODULE` for one that may lack a package of another distribution.

A wheel may hold alternatives, such as `_ops_cpu.so` and `_ops_cuda.so`, that clash in one process. So each
library is loaded in a process of its own: before the packages are imported, or failing that, after.
"""

import ctypes
import importlib
import importlib.util
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable


def module_name(library: str) -> "str | None":
    """Return the name under which Python would import a library, or None if it could not."""
    if not library.endswith(".so"):
        return None
    abi_tag = ".cpython-" if ".cpython-" in library else ".abi3"
    module, _, suffix = library.replace("/", ".").partition(abi_tag)
    if not suffix:
        module = module.removesuffix(".so")
    return module if all(map(str.isidentifier, module.split("."))) else None


def load(library: str, import_module: Callable[[str, str], object]) -> None:
    """Load a library: as a module if it has the name of one, and otherwise with ctypes."""
    path = f"{sysconfig.get_path('platlib')}/{library}"
    module = module_name(library)
    if module is None:
        ctypes.CDLL(path)
        return
    try:
        import_module(module, path)
    except ImportError as error:
        # By then the loader has mapped it and bound its symbols: it is a plain library.
        if "does not define module export function" not in str(error):
            raise


def without_its_package(module: str, path: str) -> None:
    """Import an extension module from its file, and run no `__init__.py` above it."""
    spec = importlib.util.spec_from_file_location(module, path)
    assert spec and spec.loader
    spec.loader.exec_module(importlib.util.module_from_spec(spec))


def loads(library: str, *, alone: bool) -> bool:
    """Whether the library loads in a child process; if `alone`, without its package."""
    child = os.fork()
    if child == 0:
        try:
            if alone:  # A failure here is not the last word.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                load(library, without_its_package)
            else:
                load(library, lambda name, _: importlib.import_module(name))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def import_optional(module: str) -> None:
    """Import a module, which may fail for lack of another distribution."""
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] == module.partition(".")[0]:
            raise


def main(names: list[str]) -> None:
    if names[:1] == ["torch"]:
        importlib.import_module("torch")
    loaded = {name for name in names if name.startswith("./") and loads(name[2:], alone=True)}
    for name in names:
        if name.startswith("?"):
            import_optional(name[1:])
        elif not name.startswith("./"):
            importlib.import_module(name)
        elif name not in loaded and not loads(name[2:], alone=False):
            raise ImportError(f"cannot load {name[2:]}")
        print("loaded", name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
