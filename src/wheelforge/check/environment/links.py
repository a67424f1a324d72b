"""Linking all distributions of an environment. In a large one, workers do so while the kernels are judged."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from wheelforge.binary.inventory import Binary, Fatbin
from wheelforge.binary.readers import native
from wheelforge.check.dlls.environment import judge_imports, windows_search
from wheelforge.check.environment.distribution import Distribution, Read
from wheelforge.check.loader.findings import judge_links
from wheelforge.check.loader.preloads import Loader
from wheelforge.check.loader.suppliers import is_cuda_library, is_torch_library
from wheelforge.check.loader.system import System
from wheelforge.check.result import Finding
from wheelforge.support.workers import Workers

Links = tuple[list[Finding], list[str]]
"""What keeps a distribution's libraries from loading, and the paths of its builds that are not used."""

# Starting a worker takes as long as linking an environment of this size.
_BYTES_PER_PROCESS = 2**29
# Each worker parses the symbols of the libraries that all share, so more gain nothing.
_MOST_PROCESSES = 7


class Linker:
    """Links an environment. Make it before the files are read: its workers start meanwhile."""

    def __init__(self, distributions: Iterable[Distribution]) -> None:
        useful = min(sum(map(_size_of_libraries, distributions)) // _BYTES_PER_PROCESS, _MOST_PROCESSES)
        self._count = native.worker_count(useful) - 1  # This process judges.
        self._workers = Workers(max(self._count, 1))

    def __enter__(self) -> Self:
        for _ in range(self._count):
            self._workers.submit(_import_loader)
        return self

    def __exit__(self, *unused: object) -> None:
        self._workers.__exit__()

    def start(self, reads: list[Read], system: System) -> Callable[[], dict[Distribution, Links]]:
        """Start to link each distribution, and return a function that waits for the results."""
        distributions = [read.distribution for read in reads]
        if dlls := windows_search(reads):
            return lambda: {each: judge_imports(each, dlls) for each in distributions}
        if self._count < 1:
            loader = Loader(reads, system)
            return lambda: {each: judge_links(each, loader) for each in distributions}

        order = sorted(range(len(reads)), key=lambda index: _work(reads[index]), reverse=True)
        shares = [order[first :: self._count] for first in range(self._count)]
        packed = pickle.dumps([_without_kernels(read) for read in reads], pickle.HIGHEST_PROTOCOL)
        futures = [self._workers.submit(_link_share, packed, system, share) for share in shares]

        def results() -> dict[Distribution, Links]:
            found: dict[Distribution, Links] = {}
            for share, future in zip(shares, futures, strict=True):
                found.update(zip([distributions[index] for index in share], future.result(), strict=True))
            return found

        return results


def _size_of_libraries(distribution: Distribution) -> int:
    """Estimate the size of a distribution's shared libraries, without opening a file."""
    if distribution.is_wheel:
        return native.size_of(distribution.path)
    return sum(native.size_of(Path(place)) for name, place in distribution.files.items() if ".so" in name)


def _import_loader() -> None:
    """Do nothing. To call it, a worker must import this module, and so the model of the loader."""


def _link_share(packed: bytes, system: System, share: Sequence[int]) -> list[Links]:
    reads = pickle.loads(packed)
    loader = Loader(reads, system)
    return [judge_links(reads[index].distribution, loader) for index in share]


def _work(read: Read) -> int:
    """Estimate how long a distribution takes to link, by its links to CUDA and torch."""
    names = [name for binary in read.contents.inventory.binaries for name in binary.needed]
    return sum(is_cuda_library(name) or is_torch_library(name) for name in names)


def _without_kernels(read: Read) -> Read:
    """Keep one image a binary. The loader asks only whether there are fatbins, and kernels in them."""
    inventory = read.contents.inventory
    inventory = replace(inventory, binaries=tuple(map(_with_one_image, inventory.binaries)))
    return read._replace(contents=replace(read.contents, inventory=inventory))


def _with_one_image(binary: Binary) -> Binary:
    if not binary.fatbins:
        return binary
    telling = [image for image in binary.images if image.kernels or image.undecoded]
    return replace(binary, fatbins=(Fatbin(tuple(telling[:1])),))
