"""Wording the loader's faults. Each message names the copy that wins, and ends with the cure."""

import os
import re
from collections.abc import Iterable, Sequence

from wheelforge.binary.formats.symbols import Exports
from wheelforge.check.contents import requirements_on
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.host_code import SYSTEM_LIBRARY
from wheelforge.check.loader.faults import REPAIRED_NAME, Fault, MissingLibrary, MissingSymbols, RefusedStack
from wheelforge.check.loader.files import SITE_OF_WHEELS, SharedLibrary
from wheelforge.check.loader.preloads import Loader
from wheelforge.check.loader.process import Mapped
from wheelforge.check.loader.suppliers import is_cuda_library, is_torch_library
from wheelforge.check.names import demangle
from wheelforge.check.result import Finding
from wheelforge.cuda import Toolkit
from wheelforge.cuda.libraries import library_for
from wheelforge.support.text import count, listed

# The number in these libraries' names is CUDA's major version.
_NUMBERED_AS_CUDA = ("cudart", "cublas", "nvrtc", "nvjitlink", "nvjpeg", "npp")
_MOST_SHOWN = 3
_LONGEST_SHOWN = 150
# For telling a function that is gone from one that is there under libstdc++'s other ABI.
_ABI_MARKS = re.compile(r"__cxx11::|\[abi:cxx11\]| ")
_STRING = "std::basic_string<char,std::char_traits<char>,std::allocator<char>>"
_IDENTIFIER_LENGTH = re.compile(r"[0-9]+")
_MANGLED_START = re.compile(r"_Z[A-Z]*")


def describe(fault: Fault, library: SharedLibrary, loader: Loader) -> Finding:
    """Make the error for a fault of this library, or of one that it links."""
    needy = fault.mapped.library
    subject = "it" if needy is library else f"it links {needy}, which"
    if isinstance(fault, MissingSymbols):
        return _missing_symbols(fault, subject, library, loader)
    if isinstance(fault, RefusedStack):
        message = (
            f"{subject} asks for an executable stack, and this machine's glibc refuses that\n"
            "cannot enable executable stack as shared object requires\n"
            f"Install a newer release of it, or run: patchelf --clear-execstack {needy.location}"
        )
        return Finding("executable-stack", message, binary=library.binary.path)
    message = f"{subject} needs {fault.name}, {_why_missing(fault, library, loader)}"
    return Finding("library-missing", message, binary=library.binary.path, facts=(fault.name,))


def from_this_machine(library: SharedLibrary, name: str, link: Mapped, loader: Loader) -> Finding:
    """Make the warning for a library that the loader takes from outside the environment."""
    if rival := _rival_of(link, loader):
        lines = [
            f"it gets {name} from {_folder_of(link)}, and not from {rival.distribution}",
            f"{_how_found(link)} The versions may not match.",
            _prefer(rival, link),
        ]
    else:
        lines = [
            f"it needs {name}, which no distribution here supplies",
            f"This machine's loader finds {link.path}. Another machine may not have it.",
            _install(library, name, loader),
        ]
    return Finding("library-missing", "\n".join(lines), "warning", library.binary.path)


def opened_by_name(library: SharedLibrary, names: Sequence[str], loader: Loader) -> Finding:
    """Make the warning for a library that is opened at run time under one of these names."""
    headline = f"it seems to open {listed(names, 5)} at run time, which no distribution here supplies"
    message = f"{headline}\n{_install(library, names[-1], loader)}"
    return Finding("library-missing", message, "warning", library.binary.path)


def unreadable(library: SharedLibrary, error: Exception) -> Finding:
    message = f"its symbols, or those of a library that it links, cannot be read\n{error}\nInstall it again."
    return Finding("unreadable", message, binary=library.binary.path, facts=("symbols",))


def _why_missing(fault: MissingLibrary, library: SharedLibrary, loader: Loader) -> str:
    """Finish the headline, and add the cause and the cure."""
    name = fault.name
    needy = fault.mapped.library
    if fault.unloadable:
        path = _shown(fault.unloadable.path)
        return (
            f"and the loader stops at {path}: {fault.unloadable.reason}\n"
            "Put the real library there, by installing its package again, or take that file away."
        )
    if "/" in name:
        return (
            "which is a path on the machine that built it\n"
            "Give that library a soname, with -Wl,-soname, and link it again."
        )
    copies = [each for each in loader.files.by_name.get(name, ()) if each.file_name == name]
    for copy in copies:
        if copy.binary.machine == needy.binary.machine:
            return f"which is not on its search path\n{_out_of_reach(copy, needy)}"
    lines = ["which no distribution here supplies" if loader.is_complete else "which the wheel lacks"]
    if copies:
        lines.append(f"{copies[0]} is for {copies[0].binary.machine or 'another CPU'}.")
    if not fault.is_certain and (found := loader.on_this_machine(name, needy.binary.machine)):
        lines.append(f"This machine's loader finds {found}. Another machine may not have it.")
    if loader.is_complete:
        lines.append(_install(needy if needy.distribution else library, name, loader))
    else:
        lines.append(
            "Put it into the wheel, as `auditwheel repair` does, or require the package that has it."
        )
    return "\n".join(lines)


def _out_of_reach(copy: SharedLibrary, needy: SharedLibrary) -> str:
    folder = os.path.dirname(copy.location)  # noqa: PTH120
    relative = os.path.relpath(folder, os.path.dirname(needy.location))  # noqa: PTH120
    entry = "$ORIGIN" if relative == "." else f"$ORIGIN/{relative}"
    cause = f"{copy.distribution} has it as {copy.binary.path}, but nothing seems to load it from there."
    cure = f"Link {needy.file_name} with -Wl,-rpath,'{entry}'"
    if copy.location.startswith(SITE_OF_WHEELS):
        return f"{cause}\n{cure}."
    return f"{cause}\n{cure}, or run: export LD_LIBRARY_PATH={folder}:$LD_LIBRARY_PATH"


def _install(library: SharedLibrary, name: str, loader: Loader) -> str:
    """Say what to install so that the name is supplied."""
    own = library.distribution
    assert own is not None
    if is_torch_library(name):
        torch = loader.files.named_like("libc10")
        if not torch:
            return f"{own} is a torch extension. Install the torch that it was built for."
        if "cuda" in name and not loader.files.named_like("libc10_cuda"):
            return f"{torch[0].distribution} has no CUDA, which {own} needs. Install a CUDA build of torch."
        return f"{own} was built for another torch than {torch[0].distribution}. Install a matching pair."

    package = "the package of NVIDIA that has it" if is_cuda_library(name) else "the package that has it"
    install = f"Install {_package_of(name, library) or package}"
    stem = name.partition(".so")[0]
    for other in (*loader.files.named_like(stem), *_bundled_versions(name, loader)):
        other_name = _without_hash(other.binary.soname or other.file_name)
        is_meant = is_cuda_library(name) or other.distribution in loader.required_by(own)
        if is_meant and other.binary.machine == library.binary.machine and other_name != name:
            return (
                f"{other.distribution} has {other_name}, but {own} was built for another version.\n"
                f"{install}, or a build of {own.name} for {other_name}."
            )
    if is_cuda_library(name):
        return f"{install}, which {own} needs."
    if not name.endswith(".so"):
        return f"{install}. On Debian and Ubuntu, this names it: apt-file search {name}"
    return f"{install}. If it is one of {own.name}'s own, that build is incomplete: install another."


def _bundled_versions(name: str, loader: Loader) -> list[SharedLibrary]:
    """List the copies of a library, of any version, to whose names a repair tool has added its hash."""
    start = name.partition(".so")[0] + ".so"
    renamed = [each for each in loader.usable_libraries if REPAIRED_NAME.search(each.file_name)]
    return [each for each in renamed if _without_hash(each.file_name).startswith(start)]


def _without_hash(name: str) -> str:
    return REPAIRED_NAME.sub(".so", name)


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


def _missing_symbols(fault: MissingSymbols, subject: str, library: SharedLibrary, loader: Loader) -> Finding:
    own = fault.mapped.library.distribution or library.distribution
    assert own is not None
    supplier = fault.supplier
    path = library.binary.path
    if supplier and fault.versions and (not fault.symbols or _is_runtime(supplier.library)):
        lines = [
            f"{subject} needs {listed(fault.versions, 3)}, which {supplier.library} lacks",
            f"version `{fault.versions[-1]}' not found",  # As Python's ImportError has it, to search for.
            *_cause(own, supplier, fault, loader),
        ]
        return Finding("symbol-version", "\n".join(lines), binary=path, facts=fault.versions)

    names = fault.symbols
    if supplier is None:
        lack = "no library that it links defines"
    else:
        is_torch = _is_torch(supplier.library) and supplier.library.distribution
        lack = f"{supplier.library.distribution if is_torch else supplier.library} lacks"
    lines = [f"{subject} needs {count(len(names), 'symbol')} that {lack}", f"undefined symbol: {names[0]}"]
    for name in names[:_MOST_SHOWN]:
        readable = demangle(name)
        if readable != names[0]:
            lines.append(readable if len(readable) <= _LONGEST_SHOWN else f"{readable[:_LONGEST_SHOWN]}…")
    if fault.versions:
        lines.append(f"version `{fault.versions[-1]}' not found")
    lines += _cause(own, supplier, fault, loader) if supplier else _cause_without_supplier(own, fault)
    return Finding("symbol-missing", "\n".join(lines), binary=path, symbols=names)


def _cause(own: Distribution, supplier: Mapped, fault: MissingSymbols, loader: Loader) -> list[str]:
    """Say why the supplier lacks something, and what to do."""
    library = supplier.library
    if rival := _better_copy(supplier, fault, loader):
        wins = f"{_shown(supplier.path)} wins over {rival}, which would do."
        return [f"{wins} {_how_found(supplier)}", _prefer(rival, supplier)]
    if _is_runtime(library):
        return [f"The loader takes {supplier.path}. {_how_found(supplier)}", _newer_runtime(own, supplier)]
    if library.distribution is None:
        name = library.binary.soname or library.file_name
        package = _package_of(name, fault.mapped.library) or f"a newer {name}"
        away = f", and take {_folder_of(supplier)} out of LD_LIBRARY_PATH"
        cure = f"Install {package}{away if supplier.route == 'LD_LIBRARY_PATH' else ''}."
        return [f"{own} was built for another release of that library. {_how_found(supplier)}", cure]
    if library.distribution is own:
        return [
            f"The two files are from different builds, as when one is overwritten. Install {own.name} again."
        ]
    if _is_torch(library):
        loaded = [each.library for each in fault.mapped.scope]
        return _torch_cause(own, library.distribution, fault.symbols, loaded)
    return _other_release(own, library.distribution)


def _cause_without_supplier(own: Distribution, fault: MissingSymbols) -> list[str]:
    if all(name.startswith(("Py", "_Py")) for name in fault.symbols):
        return [f"{own} was built for another Python. Install its build for this one."]
    linked = [each.library.distribution for each in fault.mapped.links.values()]
    others = [str(each) for each in dict.fromkeys(linked) if each and each is not own]
    cause = "Its build left out a source file or a library"
    if others:
        cause += f", or was for another release of {listed(others, 3)}"
    return [f"{cause}.", f"Build {own.name} again with all that it calls, or install another build of it."]


def _rival_of(winner: Mapped, loader: Loader) -> SharedLibrary | None:
    return next(iter(_rivals(winner, loader)), None)


def _rivals(winner: Mapped, loader: Loader) -> list[SharedLibrary]:
    """List the other copies of a library that the loader could have taken."""
    library = winner.library
    name = library.binary.soname or library.file_name
    copies = [
        each for each in loader.files.by_name.get(name, ()) if each.binary.machine == library.binary.machine
    ]
    for path in loader.system.paths_of(name, library.binary.machine) if _is_runtime(library) else ():
        if isinstance(found := loader.files.at(path, library.binary.machine), SharedLibrary):
            copies.append(found)
    return [each for each in copies if each.identity != library.identity]


def _better_copy(winner: Mapped, fault: MissingSymbols, loader: Loader) -> SharedLibrary | None:
    """Return another copy of the library that has all that is missing."""
    for copy in _rivals(winner, loader) if loader.is_complete else ():
        if copy.versions.issuperset(fault.versions) and all(
            each.encode() in copy.exports.indices for each in fault.symbols
        ):
            return copy
    return None


def _how_found(mapped: Mapped) -> str:
    if mapped.route == "LD_LIBRARY_PATH":
        return "It is on LD_LIBRARY_PATH."
    if mapped.route == "system":
        return "It is this machine's."
    if mapped.route == "path" or mapped.needed_by is None:
        return "It is loaded first, by its path."
    return f"It is on the {mapped.route} by which {mapped.needed_by.library.file_name} is linked."


def _prefer(rival: SharedLibrary, winner: Mapped) -> str:
    """Say how to make the loader take the other copy."""
    if winner.route == "LD_LIBRARY_PATH":
        return f"Take {_folder_of(winner)} out of LD_LIBRARY_PATH, or run: unset LD_LIBRARY_PATH"
    owner = winner.library.distribution
    upgrade = f"Upgrade {owner.name}" if owner else f"Remove {winner.path}"
    if rival.location.startswith(SITE_OF_WHEELS):
        return f"{upgrade}."
    return f"{upgrade}, or run: export LD_PRELOAD={rival.location}"


def _newer_runtime(own: Distribution, supplier: Mapped) -> str:
    library = supplier.library
    if supplier.route == "LD_LIBRARY_PATH":
        return f"Take {_folder_of(supplier)} out of LD_LIBRARY_PATH, or run: unset LD_LIBRARY_PATH"
    package = {"libstdc++": "libstdcxx-ng", "libgcc_s": "libgcc-ng"}.get(library.stem)
    if package and os.path.isdir(f"{_folder_of(supplier)}/../conda-meta"):  # noqa: PTH112
        return f"That is conda's own copy. Run: conda install -c conda-forge {package} --update-deps"
    return f"Use a newer system, or install a build of {own.name} for this one."


def _folder_of(mapped: Mapped) -> str:
    return _shown(os.path.dirname(mapped.path))  # noqa: PTH120


def _shown(path: str) -> str:
    return os.path.normpath(path).removeprefix(f"{SITE_OF_WHEELS}/")


def _is_runtime(library: SharedLibrary) -> bool:
    return SYSTEM_LIBRARY.fullmatch(library.binary.soname or library.file_name) is not None


def _is_torch(library: SharedLibrary) -> bool:
    return is_torch_library(library.binary.soname or library.file_name)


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


def _other_release(own: Distribution, supplier: Distribution) -> list[str]:
    cause = f"{own} was built for another release of that library, most often a newer one."
    if pin := _unmet_requirement(own, supplier):
        return [cause, f"Install {pin}, which it requires."]
    return [cause, f"Upgrade {supplier.name}, or install a build of {own.name} for {supplier}."]


def _is_cxx11(symbol: str) -> bool:
    """Whether a mangled name uses libstdc++'s C++11 ABI."""
    return "7__cxx11" in symbol or "B5cxx11" in symbol


def _abi_twins(missing: Iterable[str], exports: Sequence[Exports]) -> dict[str, str]:
    """Map each symbol to the export, if any, that differs only in the ABI of its strings and lists."""
    found = {}
    for symbol in missing:
        start = _qualified_name(symbol)
        signature = _without_abi(symbol)
        for each in exports if start else ():
            for name in each.starting_with(start):
                if _is_cxx11(name) != _is_cxx11(symbol) and _without_abi(name) == signature:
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
