"""Python imports `NAME.so` by calling `PyInit_NAME`, so a module must define that."""

from collections.abc import Iterator

from wheelforge.check.contents import Use
from wheelforge.check.context import CheckContext
from wheelforge.check.host_code import HostLibrary, unimportable
from wheelforge.check.result import Finding
from wheelforge.support.text import listed


def findings(context: CheckContext) -> Iterator[Finding]:
    if context.wheel is None:
        return
    importable = {library.module for library in context.libraries if library.is_importable}
    for library in unimportable(context.libraries):
        # Python prefers a package, and a module with its own tag, to a plain NAME.so.
        package = library.path.rpartition("/")[0] + "/" + library.stem
        is_plain = library.file_name.count(".") == 1 and library.path == library.binary.path
        if f"{package.lstrip('/')}/__init__.py" in context.wheel.members:
            continue
        if is_plain and library.module in importable:
            continue
        if _is_meant_for_import(context, library):
            defined = listed(library.init_functions, 5) or "no init function"
            wanted = library.wanted_init_functions[0]
            message = (
                f"importing {library.module} needs {wanted}, "
                f"but this file defines {defined}\n"
                "Give the build's extension and the source's PYBIND11_MODULE or PyInit_ function one name, "
                "and export it."
            )
            yield Finding("module-init", message, binary=library.binary.path, facts=(wanted,))


def _is_meant_for_import(context: CheckContext, library: HostLibrary) -> bool:
    """Whether Python code seems to import this library, and not to load it by its path."""
    use = context.contents.module_uses.get(library.module or "", Use.UNKNOWN)
    if use == Use.IMPORTS:
        return True
    if not library.init_functions:
        return False  # As with ctypes and torch.ops.load_library.
    if use != Use.UNKNOWN:
        return use == Use.MAY_IMPORT
    # A library may hold the code of several modules, or of one that a small module links.
    for other in context.libraries:
        if library.link_names.intersection(other.binary.needed):
            return False
    module_names = {function.partition("_")[2] for function in library.init_functions}
    return len(module_names) == 1 and not library.file_name.startswith("lib")
