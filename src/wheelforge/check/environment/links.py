"""Linking all distributions of an environment. In a large one, workers do so while the kernels are judged."""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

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


@contextlib.contextmanager
def linking(reads: list[Read], system: System) -> Iterator[Callable[[], dict[Distribution, Links]]]:
    """Start to link each distribution, and yield a function that waits for the results."""
    distributions = [read.distribution for read in reads]
    if dlls := windows_search(reads):
        yield lambda: {each: judge_imports(each, dlls) for each in distributions}
        return
    size = sum(read.contents.inventory.size for read in reads)
    count = native.worker_count(min(size // _BYTES_PER_PROCESS, _MOST_PROCESSES)) - 1  # This one judges.
    if count < 1:
        loader = Loader(reads, system)
        yield lambda: {each: judge_links(each, loader) for each in distributions}
        return

    order = sorted(range(len(reads)), key=lambda index: _work(reads[index]), reverse=True)
    shares = [order[first::count] for first in range(count)]
    packed = pickle.dumps([_without_kernels(read) for read in reads], pickle.HIGHEST_PROTOCOL)
    with Workers(count) as workers:
        futures = [workers.submit(_link_share, packed, system, share) for share in shares]

        def results() -> dict[Distribution, Links]:
            found: dict[Distribution, Links] = {}
            for share, future in zip(shares, futures, strict=True):
                found.update(zip([distributions[index] for index in share], future.result(), strict=True))
            return found

        yield results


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
