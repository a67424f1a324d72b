"""Finding the libraries and symbols of CUDA and torch that a distribution links and does not get."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from wheelforge.binary.byte_range import DamageError
from wheelforge.binary.formats.elf import Import
from wheelforge.binary.formats.zipped import UnpackError
from wheelforge.binary.limits import LimitError
from wheelforge.check import host_code
from wheelforge.check.contents import FileContents, requirements_on
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.loader import (
    Loader,
    SharedLibrary,
    find_on_host,
    is_cuda_library,
    is_torch_library,
)
from wheelforge.check.names import demangle
from wheelforge.check.result import Finding
from wheelforge.cuda import Toolkit
from wheelforge.cuda.libraries import library_for
from wheelforge.support.text import count

# As in `libops_cuda126.so` and `cu130-torch2.11/_C.so`.
_BUILT_FOR = re.compile(r"(?<![a-z])(cu|cuda|torch|pt)[-_]?[0-9]+(?:[._][0-9]+)*")
# The number in these libraries' names is CUDA's major version.
_NUMBERED_AS_CUDA = ("cudart", "cublas", "nvrtc", "nvjitlink", "nvjpeg", "npp")
# A symbol without a version does not say where it is from, so only its name can. These are functions,
# data, vtables and type information in torch's namespaces, its casts for pybind11, and its C interfaces.
_TORCH_SYMBOL = re.compile(
    r"_Z(?:T[VISTHW]|Thn?[0-9]+_|GV)?Z?N[KRO]*(?:3c10|4c10d|2at|5torch|6caffe2)"
    r"|_ZN8pybind116detail11type_casterIN(?:3c10|2at)"
    r"|aoti_torch_|torch_|(?:_Z[0-9]+)?TH[CP]"
)
_MOST_SHOWN = 3
_LONGEST_SHOWN = 150
# For telling a function that is gone from one that is there under libstdc++'s other ABI.
_ABI_MARKS = re.compile(r"__cxx11::|\[abi:cxx11\]| ")
_STRING = "std::basic_string<char,std::char_traits<char>,std::allocator<char>>"
_IDENTIFIER_LENGTH = re.compile(r"[0-9]+")
_MANGLED_START = re.compile(r"_Z[A-Z]*")


def judge_links(
    distribution: Distribution, contents: FileContents, loader: Loader, library_folders: Sequence[Path]
) -> tuple[list[Finding], list[str]]:
    """Find the libraries and symbols that a distribution's libraries need and do not get.

    Also returns the paths of its builds for other CUDA or torch versions, which cannot load where one can.
    """
    libraries = loader.libraries_of(distribution)
    optional = _optional_needs(libraries, contents, loader)
    found = {}
    builds: dict[str, list[str]] = defaultdict(list)
    for library in libraries:
        path = library.binary.path
        found[path] = _findings(library, loader, optional[library], library_folders)
        builds[_BUILT_FOR.sub(r"\1", path)].append(path)

    findings = []
    unused: list[str] = []
    for paths in builds.values():
        # Of a library's builds for several CUDA or torch versions, the package loads one that fits.
        fitting = [path for path in paths if all(each.severity != "error" for each in found[path])]
        if fitting:
            best = min(fitting, key=lambda path: len(found[path]))
            findings += found[best]
            unused.extend(path for path in paths if path not in fitting)
        else:
            for path in paths:
                findings += found[path]
    return findings, unused


def _findings(
    library: SharedLibrary, loader: Loader, optional: Collection[str], library_folders: Sequence[Path]
) -> list[Finding]:
    try:
        return [
            *_missing_libraries(library, loader, optional, library_folders),
            *_missing_symbols(library, loader),
        ]
    except (DamageError, LimitError, UnpackError, OSError) as error:
        message = (
            f"its symbols, or those of a library that it links, cannot be read\n{error}\nInstall it again."
        )
        return [Finding("unreadable", message, binary=library.binary.path, facts=("symbols",))]


def _optional_needs(
    libraries: Sequence[SharedLibrary], contents: FileContents, loader: Loader
) -> dict[SharedLibrary, list[str]]:
    """Return, for each library, the missing names that only a plug-in or an add-on's binding needs."""
    unsupplied = {library: _unsupplied(library, loader) for library in libraries}
    optional: dict[SharedLibrary, list[str]] = defaultdict(list)
    if all(unsupplied.values()) or not any(unsupplied.values()):
        return optional
    with_kernels = set()
    for library in libraries:
        if any(image.kernels or image.undecoded for image in library.binary.images):
            with_kernels.add(library.binary.path)
    host_libraries = host_code.libraries_of(contents.inventory, contents.split)
    in_use = {each.binary.path for each in host_code.in_use(host_libraries, with_kernels)}
    linked: set[str] = set()
    for library in libraries:
        if library.binary.path in in_use:
            linked.update(library.binary.needed)

    for library, names in unsupplied.items():
        path = library.binary.path
        if path not in in_use:
            optional[library] = names
        elif path not in with_kernels and linked.isdisjoint(library.names):
            optional[library] = [name for name in names if _is_add_on(name)]
    return optional


def _is_add_on(name: str) -> bool:
    """Whether it is a library outside torch and the CUDA toolkit, such as cuDNN, NCCL or TensorRT."""
    known = library_for(name)
    return not is_torch_library(name) and (known is None or not known.in_toolkit)


def _unsupplied(library: SharedLibrary, loader: Loader) -> list[str]:
    """List the CUDA and torch libraries that this one links and that no distribution has."""
    names = []
    for name in library.binary.needed:
        if (is_cuda_library(name) or is_torch_library(name)) and not loader.suppliers(library, name):
            names.append(name)
    return names


def _missing_libraries(
    library: SharedLibrary, loader: Loader, optional: Collection[str], library_folders: Sequence[Path]
) -> Iterator[Finding]:
    """Report each library that no distribution has. Its distribution seems to work without `optional`."""
    path = library.binary.path
    for name in _unsupplied(library, loader):
        headline = f"it needs {name}, which no distribution here supplies"
        cure = _cure(library, name, loader)
        folders = [*library.search_folders, *library_folders]
        if found := find_on_host(name, library.binary.machine, folders):
            remark = f"This machine's loader finds {found}. Another machine may not have it."
            yield Finding("library-missing", f"{headline}\n{remark}\n{cure}", "warning", path)
        elif name in optional:
            remark = (
                f"The file seems optional: it has no kernels, and the rest of {library.distribution} loads."
            )
            yield Finding("library-missing", f"{headline}\n{remark}\n{cure}", "warning", path)
        else:
            yield Finding("library-missing", f"{headline}\n{cure}", binary=path, facts=(name,))


def _cure(library: SharedLibrary, name: str, loader: Loader) -> str:
    """Say what to install so that the name is supplied."""
    own = library.distribution
    if is_torch_library(name):
        torch = loader.named_like("libc10")
        if not torch:
            return f"{own} is a torch extension. Install the torch that it was built for."
        if "cuda" in name and not loader.named_like("libc10_cuda"):
            return f"{torch[0].distribution} has no CUDA, which {own} needs. Install a CUDA build of torch."
        return f"{own} was built for another torch than {torch[0].distribution}. Install a matching pair."

    install = f"Install {_package_of(name, library) or 'the package of NVIDIA that has it'}"
    for other in loader.named_like(name.partition(".so")[0]):
        other_name = other.binary.soname or other.file_name
        if other.binary.machine == library.binary.machine and not other.is_hidden_from(library):
            return (
                f"{other.distribution} has {other_name}, but {own} was built for another version.\n"
                f"{install}, or a build of {own.name} for {other_name}."
            )
    return f"{install}, which {own} needs."


def _package_of(name: str, library: SharedLibrary) -> str | None:
    """Name NVIDIA's wheel of the library, for the CUDA version that the binary was built with."""
    known = library_for(name)
    if known is None:
        return None
    for needed in (name, *library.binary.needed):
        other = library_for(needed)
        major = needed.partition(".so.")[2].partition(".")[0]
        if other and other.name in _NUMBERED_AS_CUDA and major.isdecimal():
            return known.distribution(Toolkit(int(major), 0))
    return f"NVIDIA's package of {known.name}"


def _missing_symbols(library: SharedLibrary, loader: Loader) -> Iterator[Finding]:
    """Report the symbols that a library takes from torch or a CUDA library, and that are not there."""
    needed = library.binary.needed
    if not any(is_cuda_library(name) or is_torch_library(name) for name in needed):
        return
    loaded = loader.loaded_with(library)
    # What a missing library would have defined is not known, and that library has its own finding.
    has_all_of_torch = not any(map(is_torch_library, _unsupplied(library, loader)))
    missing: dict[SharedLibrary, list[Import]] = defaultdict(list)
    for symbol in library.tables.imports():
        supplier = _supplier_of(symbol, loaded)
        if supplier is None or (_is_torch(supplier) and not has_all_of_torch):
            continue
        if not _is_defined(symbol, library, supplier, loaded, loader):
            missing[supplier].append(symbol)
    for supplier, symbols in missing.items():
        yield _symbols_finding(library, supplier, symbols, loaded)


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
        if is_near or requirements_on(distribution.name, library.distribution.requires):
            for other in loader.libraries_of(distribution):
                if other.stem != supplier.stem and symbol.name in other.exports:
                    return True
    return False


def _symbols_finding(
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
    twins = _abi_twins(names, exports)
    lines = []
    if twins:
        theirs = int(any(map(_is_cxx11, twins.values())))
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
    if pin := _unmet_requirement(own, torch):
        return [*lines, f"Install {pin}, which it requires, or {rebuild}."]
    return [*lines, f"Install {rebuild}, or build it from source with --no-build-isolation --no-cache-dir."]


def _cuda_cause(own: Distribution, supplier: Distribution) -> list[str]:
    cause = f"{own} was built for another release of that library, most often a newer one."
    if pin := _unmet_requirement(own, supplier):
        return [cause, f"Install {pin}, which it requires."]
    return [cause, f"Upgrade {supplier.name}, or install a build of {own.name} for {supplier}."]


def _is_cxx11(symbol: str) -> bool:
    """Whether a mangled name uses libstdc++'s C++11 ABI."""
    return "7__cxx11" in symbol or "B5cxx11" in symbol


def _abi_twins(missing: Iterable[str], exports: Sequence[frozenset[str]]) -> dict[str, str]:
    """Map each symbol to the export, if any, that differs only in the ABI of its strings and lists."""
    found = {}
    for symbol in missing:
        start = _qualified_name(symbol)
        signature = _without_abi(symbol)
        for names in exports if start else ():
            for name in names:
                is_candidate = name.startswith(start) and _is_cxx11(name) != _is_cxx11(symbol)
                if is_candidate and _without_abi(name) == signature:
                    found[symbol] = name
    return found


def _without_abi(symbol: str) -> str:
    return _ABI_MARKS.sub("", demangle(symbol)).replace(_STRING, "std::string")


def _qualified_name(symbol: str) -> str:
    """Return the start of a mangled name, up to where an ABI tag or a type could come. Empty for C."""
    start = _MANGLED_START.match(symbol)
    position = start.end() if start else 0
    while start and (length := _IDENTIFIER_LENGTH.match(symbol, position)):
        position = length.end() + int(length[0])
    return symbol[:position]


def _unmet_requirement(distribution: Distribution, supplier: Distribution) -> str | None:
    """Return the pin, such as `torch==2.9.0`, that the supplier's version does not satisfy, if any."""
    pins = [each for each in requirements_on(supplier.name, distribution.requires) if each.specifier]
    if not pins or any(pin.specifier.contains(supplier.version, prereleases=True) for pin in pins):
        return None
    return f"{pins[0].name}{pins[0].specifier}"
