"""Reading the files of many distributions: from the cache where they are unchanged, else on every core."""

import contextlib
import os
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from wheelforge.binary.inventory import Binary, Image
from wheelforge.binary.limits import Budget
from wheelforge.binary.readers import cache, native, tasks
from wheelforge.binary.readers.divided import filled
from wheelforge.support.errors import InputError
from wheelforge.support.meter import SILENT, Meter
from wheelforge.support.workers import Workers

# Work is weighed in bytes on disk. Starting a process takes as long as reading this many.
_WEIGHT_PER_WORKER = 2**25
_FILE_WEIGHT = 2**15
_GROUP_WEIGHT = 2**24
_DIVIDED_SIZE = 2**23
_FILES_DIVIDED_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class InstalledFile:
    """A file of an installed distribution, which may be any file."""

    name: str
    """As its binaries are to be named."""
    path: str
    status: os.stat_result


_Kept = dict[str, tuple[cache.Stamp, list[Binary]]]


def read_all(
    groups: Mapping[str, Sequence[InstalledFile]], meter: Meter = SILENT
) -> dict[InstalledFile, list[Binary]]:
    """List the binaries in each file. Each group, such as a distribution, is one entry of the cache.

    A file that cannot be read gives a binary with that problem.
    """
    stamps = _stamps([file for files in groups.values() for file in files])
    read = {}
    kept: dict[str, _Kept] = {}
    unread: dict[InstalledFile, str] = {}
    for subject, files in groups.items():
        saved: _Kept = (cache.load(subject) if files else None) or {}
        kept[subject] = {}
        for file in files:
            if file.name in saved and saved[file.name][0] == stamps[file]:
                kept[subject][file.name] = saved[file.name]
                read[file] = saved[file.name][1]
            else:
                unread[file] = subject

    waiting = Counter(unread.values())
    grown = set()
    with contextlib.closing(_read(list(unread), meter)) as results:
        for file, binaries in results:
            subject = unread[file]
            read[file] = binaries
            stamp = stamps[file]
            if stamp and native.may_keep(binaries) and cache.stamp_of(file.path) == stamp:
                kept[subject][file.name] = (stamp, binaries)
                grown.add(subject)
            waiting[subject] -= 1
            if not waiting[subject] and subject in grown:
                cache.save(subject, kept[subject])
    return read


def _stamps(files: Sequence[InstalledFile]) -> dict[InstalledFile, cache.Stamp | None]:
    stamps = {}
    to_hash = []
    for file in files:
        if cache.has_change_times(file.path, file.status):
            stamps[file] = cache.stamp_of(file.path, file.status)
        else:
            to_hash.append(file)
    with ThreadPoolExecutor() as threads:  # Hashing does not hold the interpreter's lock.
        stamps.update(zip(to_hash, threads.map(lambda file: cache.stamp_of(file.path), to_hash), strict=True))
    return stamps


def _read(
    files: list[InstalledFile], meter: Meter
) -> Generator[tuple[InstalledFile, list[Binary]], None, None]:
    """Yield each file with its binaries, as soon as it has been read."""
    meter.expect(sum(file.status.st_size for file in files))
    count = native.worker_count(sum(map(_weight, files)) // _WEIGHT_PER_WORKER)
    if count < 2:
        for file in files:
            yield file, tasks.read_file(file.name, file.path)
            meter.advance(file.status.st_size)
        return

    # The largest first, so that no core idles at the end.
    large = sorted((file for file in files if _is_large(file)), key=_weight, reverse=True)
    # The workers end first, which frees the threads that wait for them.
    with ThreadPoolExecutor(_FILES_DIVIDED_AT_ONCE) as threads, Workers(count) as workers:
        futures: dict[Future[list[list[Binary]]], list[InstalledFile]] = {}
        for file in large:
            outline = workers.submit(tasks.outline, file.name, file.path)
            futures[threads.submit(_complete, file, outline, workers, meter)] = [file]
        for group in _grouped([file for file in files if not _is_large(file)]):
            futures[workers.submit(tasks.read_files, [(file.name, file.path) for file in group])] = group
        for future in as_completed(futures):
            group = futures[future]
            yield from zip(group, future.result(), strict=True)
            meter.advance(sum(file.status.st_size for file in group if not _is_large(file)))


def _complete(
    file: InstalledFile, outlining: Future[tasks.Outline], workers: Workers, meter: Meter
) -> list[list[Binary]]:
    """Have the entries of a large file decoded, and return its binaries, as a group of one file."""
    batches = []
    images: list[Image] = []
    left = file.status.st_size
    try:
        outline = outlining.result()
        budget = Budget(outline.version.size)
        budget.spend(outline.cost)
        for batch in outline.batches:
            batches.append(workers.submit(tasks.decode, file.path, outline.version, batch))
        for future in batches:
            budget.spend(future.result().cost)
            images += future.result().images
            left -= file.status.st_size // len(batches)
            meter.advance(file.status.st_size // len(batches))
    except (InputError, OSError) as error:
        for future in batches:
            future.cancel()
        return [[tasks.unreadable(file.name, file.path, error)]]
    finally:
        meter.advance(left)
    return [[filled(binary, images) for binary in outline.binaries]]


def _grouped(files: Sequence[InstalledFile]) -> Iterator[list[InstalledFile]]:
    """Put small files together, so that each call to a worker is worth its cost."""
    group = []
    weight = 0
    for file in files:
        group.append(file)
        weight += _weight(file)
        if weight >= _GROUP_WEIGHT:
            yield group
            group = []
            weight = 0
    if group:
        yield group


def _is_large(file: InstalledFile) -> bool:
    return file.status.st_size >= _DIVIDED_SIZE


def _weight(file: InstalledFile) -> int:
    return file.status.st_size + _FILE_WEIGHT
