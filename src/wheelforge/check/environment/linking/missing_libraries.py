"""Each CUDA or torch library that a binary links must come from some distribution."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from wheelforge.check.environment.linking.host import find_on_host
from wheelforge.check.environment.linking.library import SharedLibrary, is_cuda_library, is_torch_library
from wheelforge.check.environment.linking.loader import Loader
from wheelforge.check.result import Finding
from wheelforge.cuda import Toolkit
from wheelforge.cuda.libraries import library_for

# The number in these libraries' names is CUDA's major version.
_NUMBERED_AS_CUDA = ("cudart", "cublas", "nvrtc", "nvjitlink", "nvjpeg", "npp")


def unsupplied(library: SharedLibrary, loader: Loader) -> list[str]:
    """List the CUDA and torch libraries that this one links and that no distribution has."""
    names = []
    for name in library.binary.needed:
        if (is_cuda_library(name) or is_torch_library(name)) and not loader.suppliers(library, name):
            names.append(name)
    return names


def findings(
    library: SharedLibrary, loader: Loader, optional: Collection[str], library_folders: Sequence[Path]
) -> Iterator[Finding]:
    """Report each such library. `optional` are those without which its distribution seems to work."""
    path = library.binary.path
    for name in unsupplied(library, loader):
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
