"""Judging how one distribution's libraries link, without failing it for files that it does not depend on."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelforge.binary.byte_range import DamageError
from wheelforge.binary.formats.zipped import UnpackError
from wheelforge.binary.limits import LimitError
from wheelforge.check import host_code
from wheelforge.check.contents import FileContents
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.linking import missing_libraries, missing_symbols
from wheelforge.check.environment.linking.library import SharedLibrary, is_torch_library
from wheelforge.check.environment.linking.loader import Loader
from wheelforge.check.result import Finding
from wheelforge.cuda.libraries import library_for

# As in `libops_cuda126.so` and `cu130-torch2.11/_C.so`.
_BUILT_FOR = re.compile(r"(?<![a-z])(cu|cuda|torch|pt)[-_]?[0-9]+(?:[._][0-9]+)*")


class Links(NamedTuple):
    """What linking a distribution's libraries has shown."""

    findings: list[Finding]
    unused: list[str]
    """The builds for other CUDA or torch versions, which cannot load where another one can."""


def judge_links(
    distribution: Distribution, contents: FileContents, loader: Loader, library_folders: Sequence[Path]
) -> Links:
    """Find the libraries and symbols that a distribution's libraries need and do not get."""
    libraries = loader.libraries_of(distribution)
    optional = _optional_needs(libraries, contents, loader)
    found = {}
    builds: dict[str, list[str]] = defaultdict(list)
    for library in libraries:
        path = library.binary.path
        found[path] = _findings(library, loader, optional[library], library_folders)
        builds[_BUILT_FOR.sub(r"\1", path)].append(path)

    links = Links([], [])
    for paths in builds.values():
        # Of a library's builds for several CUDA or torch versions, the package loads one that fits.
        fitting = [path for path in paths if all(each.severity != "error" for each in found[path])]
        if fitting:
            best = min(fitting, key=lambda path: len(found[path]))
            links.findings.extend(found[best])
            links.unused.extend(path for path in paths if path not in fitting)
        else:
            for path in paths:
                links.findings.extend(found[path])
    return links


def _findings(
    library: SharedLibrary, loader: Loader, optional: Collection[str], library_folders: Sequence[Path]
) -> list[Finding]:
    try:
        return [
            *missing_libraries.findings(library, loader, optional, library_folders),
            *missing_symbols.findings(library, loader),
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
    unsupplied = {library: missing_libraries.unsupplied(library, loader) for library in libraries}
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
