"""Each symbol that a binary takes from torch or from a CUDA library must be there."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelforge.binary.formats.elf import Import
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.linking import cxx_abi
from wheelforge.check.environment.linking.library import SharedLibrary, is_cuda_library, is_torch_library
from wheelforge.check.environment.linking.loader import Loader
from wheelforge.check.environment.linking.missing_libraries import unsupplied
from wheelforge.check.environment.linking.requirements import requirements_on, unmet_requirement
from wheelforge.check.names import demangle
from wheelforge.check.result import Finding
from wheelforge.support.text import count

# A symbol without a version does not say where it is from, so only its name can. These are functions,
# data, vtables and type information in torch's namespaces, its casts for pybind11, and its C interfaces.
_TORCH_SYMBOL = re.compile(
    r"_Z(?:T[VISTHW]|Thn?[0-9]+_|GV)?Z?N[KRO]*(?:3c10|4c10d|2at|5torch|6caffe2)"
    r"|_ZN8pybind116detail11type_casterIN(?:3c10|2at)"
    r"|aoti_torch_|torch_|(?:_Z[0-9]+)?TH[CP]"
)
_MOST_SHOWN = 3
_LONGEST_SHOWN = 150


def findings(library: SharedLibrary, loader: Loader) -> Iterator[Finding]:
    needed = library.binary.needed
    if not any(is_cuda_library(name) or is_torch_library(name) for name in needed):
        return
    loaded = loader.loaded_with(library)
    # What a missing library would have defined is not known, and that library has its own finding.
    has_all_of_torch = not any(map(is_torch_library, unsupplied(library, loader)))
    missing: dict[SharedLibrary, list[Import]] = defaultdict(list)
    for symbol in library.tables.imports():
        supplier = _supplier_of(symbol, loaded)
        if supplier is None or (_is_torch(supplier) and not has_all_of_torch):
            continue
        if not _is_defined(symbol, library, supplier, loaded, loader):
            missing[supplier].append(symbol)
    for supplier, symbols in missing.items():
        yield _finding(library, supplier, symbols, loaded)


def _is_torch(library: SharedLibrary) -> bool:
    return is_torch_library(library.binary.soname or library.file_name)


def _supplier_of(symbol: Import, loaded: Sequence[SharedLibrary]) -> SharedLibrary | None:
    """Return the library of torch or CUDA that a symbol should come from. None for anyone else's."""
    if symbol.library and not (is_cuda_library(symbol.library) or is_torch_library(symbol.library)):
        return None
    if _TORCH_SYMBOL.match(symbol.name):
        return next(filter(_is_torch, loaded), None)
    if symbol.library:
        return next((each for each in loaded if symbol.library in each.names), None)
    return next((each for each in loaded if each.c_prefix and each.c_prefix.match(symbol.name)), None)


def _is_defined(
    symbol: Import,
    library: SharedLibrary,
    supplier: SharedLibrary,
    loaded: Sequence[SharedLibrary],
    loader: Loader,
) -> bool:
    if symbol.version:
        rivals = [each for each in loaded if symbol.library in each.names]
        if all(each.versions and symbol.version not in each.versions for each in rivals):
            return False
    if symbol.name in supplier.exports or any(symbol.name in each.exports for each in loaded):
        return True
    if symbol.version:
        return False
    # A package may load a library with RTLD_GLOBAL, for its own sake or for those that depend on it.
    for distribution in loader.distributions:
        is_near = distribution in (library.distribution, supplier.distribution)
        if is_near or requirements_on(distribution.name, library.distribution):
            for other in loader.libraries_of(distribution):
                if other.stem != supplier.stem and symbol.name in other.exports:
                    return True
    return False


def _finding(
    library: SharedLibrary,
    supplier: SharedLibrary,
    symbols: Sequence[Import],
    loaded: Sequence[SharedLibrary],
) -> Finding:
    names = sorted({symbol.name for symbol in symbols})
    place = (
        supplier.distribution if _is_torch(supplier) else f"{supplier.file_name} of {supplier.distribution}"
    )
    lines = [f"it needs {count(len(names), 'symbol')} that {place} lacks"]
    lines.append(f"undefined symbol: {names[0]}")  # As Python's ImportError has it, to search for.
    for name in names[:_MOST_SHOWN]:
        readable = demangle(name)
        if readable != names[0]:
            lines.append(readable if len(readable) <= _LONGEST_SHOWN else f"{readable[:_LONGEST_SHOWN]}…")
    if _is_torch(supplier):
        lines += _torch_cause(library.distribution, supplier.distribution, names, loaded)
    else:
        lines += _cuda_cause(library.distribution, supplier.distribution)
    return Finding("symbol-missing", "\n".join(lines), binary=library.binary.path, symbols=tuple(names))


def _torch_cause(
    own: Distribution, torch: Distribution, names: Sequence[str], loaded: Sequence[SharedLibrary]
) -> list[str]:
    exports = [each.exports for each in loaded if _is_torch(each)]
    twins = cxx_abi.twins(names, exports)
    lines = []
    if twins:
        theirs = int(any(map(cxx_abi.is_cxx11, twins.values())))
        lines.append(
            f"{own} was built for another C++ ABI: with _GLIBCXX_USE_CXX11_ABI={1 - theirs}, "
            f"and {torch} with {theirs}."
        )
        if len(twins) == len(names):
            return [
                *lines,
                f"Install its build for that ABI, or build it with -D_GLIBCXX_USE_CXX11_ABI={theirs}.",
            ]
    lines.append(f"{own} was built for another torch than {torch}.")
    rebuild = f"a build of {own.name} for {torch}"
    if pin := unmet_requirement(own, torch):
        return [*lines, f"Install {pin}, which it requires, or {rebuild}."]
    return [*lines, f"Install {rebuild}, or build it from source with --no-build-isolation --no-cache-dir."]


def _cuda_cause(own: Distribution, supplier: Distribution) -> list[str]:
    cause = f"{own} was built for another release of that library, most often a newer one."
    if pin := unmet_requirement(own, supplier):
        return [cause, f"Install {pin}, which it requires."]
    return [cause, f"Upgrade {supplier.name}, or install a build of {own.name} for {supplier}."]
