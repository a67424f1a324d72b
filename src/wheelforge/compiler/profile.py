"""`build --profile`: where a build's time and memory went, and what follows from that.

The launcher measures each step. This module adds the steps up, gives advice, and stores each file's cost.
Later builds use the stored costs to choose the number of jobs, start long files first and show the time left.
"""

import contextlib
import statistics
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

from wheelforge.compiler.journal import Journal, Step
from wheelforge.compiler.launcher.options import PROBE_FOLDER
from wheelforge.compiler.launcher.settings import PROJECT
from wheelforge.cuda.target import Target
from wheelforge.plan.cell import Cell, Plan
from wheelforge.support import files, versioned
from wheelforge.support.digest import digest
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder
from wheelforge.support.resources import Resources
from wheelforge.support.text import count, format_size

HOST = "host"
"""In place of a target: the host side, and steps for all targets at once."""
ESTIMATE = ", about "
"""Separates a phase's name from its estimate of the time left."""

_WORTHWHILE = 0.1  # A smaller share of the time is not worth a change.
_WORTH_TUNING_SECONDS = 20
_LONG_BUILD_SECONDS = 3600
_TIMES_THE_MEDIAN_IS_LONG = 1.5
_MOST_LONG_FILES = 100
_JOB_MEMORY = 2 * 2**30
_TORCH_JOB_MEMORY = 4 * 2**30
_LAUNCHER_MEMORY = 2**28
_SECONDS_BETWEEN_ESTIMATES = 5


@dataclass(frozen=True)
class Total:
    """The summed cost of the steps of one file, target or program."""

    name: str
    cpu_seconds: float
    peak_memory: int
    bytes: int
    cached_steps: int
    """These count for the bytes, and took no time."""


def by_file(steps: Sequence[Step]) -> list[Total]:
    """Add up the steps of each source. The bytes are those of its object or library."""
    return _totals(steps, lambda step: step.path, ("gcc", "nvcc", "link"))


def by_target(steps: Sequence[Step]) -> list[Total]:
    """Add up the steps of each target. The bytes are those of its machine code, before compression."""
    return _totals(steps, lambda step: step.target or HOST, ("ptxas",))


def by_step(steps: Sequence[Step]) -> list[Total]:
    """Add up the steps of each kind, such as `cicc` or `link`."""
    return _totals(steps, lambda step: step.step, {step.step for step in steps})


def _totals(steps: Sequence[Step], name_of: Callable[[Step], str], sized: Iterable[str]) -> list[Total]:
    """Group the steps by name, the most costly first. Only the kinds in `sized` count for the bytes."""
    groups: dict[str, list[Step]] = {}
    for step in steps:
        groups.setdefault(name_of(step), []).append(step)
    totals = []
    for name, group in groups.items():
        total = Total(
            name=name,
            cpu_seconds=sum(step.cpu_seconds for step in group),
            peak_memory=max(step.peak_memory for step in group),
            bytes=sum(step.bytes for step in group if step.step in sized),
            cached_steps=sum(step.cached for step in group),
        )
        totals.append(total)
    return sorted(totals, key=lambda total: (-total.cpu_seconds, total.name))


def advice_to_tune(journal: Journal) -> str:
    """Say in one line that `tune` would save much. It is empty if that is unlikely."""
    seconds = sum(journal.costs.get(source, 0) for source in journal.unused_bindings)
    if seconds < max(_WORTH_TUNING_SECONDS, _WORTHWHILE * sum(journal.costs.values())):
        return ""
    return (
        f"torch/extension.h seems needless in {count(len(journal.unused_bindings), 'CUDA file')}, at "
        f"{seconds:.0f} s of CPU time for each Python: `wheelforge tune` writes a patch that saves much of it"
    )


def advice_on(steps: Sequence[Step], machine: Resources) -> list[str]:
    """Suggest what would shorten the build, one sentence or two for each large cost."""
    total = sum(step.cpu_seconds for step in steps)
    if not total:
        return []
    return [
        *_one_long_file(steps, total),
        *_spare_targets(steps, total),
        *_memory(steps, machine),
        *_parts(total, machine),
    ]


def _one_long_file(steps: Sequence[Step], total: float) -> Iterator[str]:
    totals = by_file(steps)
    longest = totals[0]
    share = longest.cpu_seconds / total
    cuda_files = [file for file in totals if file.name.endswith(".cu")]
    if longest in cuda_files and len(cuda_files) >= 3 and share >= 0.5:
        yield (
            f"{longest.name} takes {share:.0%} of the time. Divide its kernels or instantiations among "
            "several files, so that more cores and parts can share them"
        )


def _spare_targets(steps: Sequence[Step], total: float) -> Iterator[str]:
    """Name the costly targets whose GPUs could run the machine code of an earlier target instead."""
    plain = [target for target in by_target(steps) if target.name.isdecimal() and target.bytes]
    targets = [Target(int(target.name)) for target in plain]
    for target, cost in zip(targets, plain, strict=True):
        earlier = [other.sm for other in targets if other != target and other.runs_on(target.gpu)]
        share = cost.cpu_seconds / total
        if earlier and share >= _WORTHWHILE:
            yield (
                f"{target} takes {share:.0%} of the time, and its GPUs also run the code for "
                f"sm_{min(earlier)}. Drop it, unless a kernel needs it or is measurably faster with it"
            )


def _memory(steps: Sequence[Step], machine: Resources) -> Iterator[str]:
    largest = max(steps, key=lambda step: step.peak_memory)
    jobs = machine.jobs(_with_headroom(largest.peak_memory))
    if jobs < machine.cores:
        yield (
            f"{largest.step} needs {format_size(largest.peak_memory)} for {largest.path}, so memory allows "
            f"{count(jobs, 'job')} on these {machine.cores} cores. Divide that file, or use more memory"
        )


def _parts(total: float, machine: Resources) -> Iterator[str]:
    seconds = total / machine.cores
    if seconds >= _LONG_BUILD_SECONDS:
        yield (
            f"With all cores busy, this cell takes {seconds / 3600:.1f} hours here. "
            "`build --part K/N` divides it among machines"
        )


class FileCost(BaseModel, frozen=True, allow_inf_nan=False):
    cpu_seconds: NonNegativeFloat
    peak_memory: NonNegativeInt
    is_whole: bool
    """False if some of its steps came from the cache, and so were not measured."""


class History(BaseModel, frozen=True):
    """The stored profile of a cell. docs/formats.md lists its version."""

    version: Literal[1] = 1
    files: dict[str, FileCost] = {}
    """By the stable name of each source."""

    @property
    def peak_memory(self) -> int:
        return max((cost.peak_memory for cost in self.files.values()), default=0)

    @property
    def is_whole(self) -> bool:
        return bool(self.files) and all(cost.is_whole for cost in self.files.values())

    @property
    def long_files(self) -> list[str]:
        """The sources that take much longer than most, the longest first."""
        seconds = {name: cost.cpu_seconds for name, cost in self.files.items()}
        if not seconds:
            return []
        least = _TIMES_THE_MEDIAN_IS_LONG * statistics.median(seconds.values())
        longest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_MOST_LONG_FILES]
        return [name for name in longest if seconds[name] > least]

    def updated(self, steps: Sequence[Step]) -> "History":
        """Return the costs of this build's files. A whole earlier measurement is kept over a partial one."""
        compiles = [step for step in steps if step.step != "link" and _comes_again(step.file)]
        costs = {}
        for total in _totals(compiles, lambda step: step.file, sized=()):
            is_whole = not total.cached_steps
            cost = FileCost(cpu_seconds=total.cpu_seconds, peak_memory=total.peak_memory, is_whole=is_whole)
            earlier = self.files.get(total.name)
            costs[total.name] = earlier if earlier and earlier.is_whole and not is_whole else cost
        return History(files=costs)


def _comes_again(source: str) -> bool:
    """Whether later builds compile this source too. A build system's probe has a new name each time."""
    return source.startswith((f"{PROJECT}/", "/build/")) and not PROBE_FOLDER.search(source)


def load_history(plan: Plan, cell: Cell) -> History:
    """Read the cell's profile. A missing or damaged one counts as empty, since it only ever saves time."""
    path = _path(plan, cell)
    try:
        return versioned.parse(History, path.read_bytes(), str(path), "a profile")
    except versioned.NewerFormatError:
        raise
    except (OSError, InputError):
        return History()


def store_history(plan: Plan, cell: Cell, history: History) -> None:
    files.write(_path(plan, cell), history.model_dump_json().encode())


def _path(plan: Plan, cell: Cell) -> Path:
    return cache_folder() / "profiles" / f"{digest(str(plan.path.resolve()), cell.id)[:32]}.json"


def job_count(cell: Cell, machine: Resources, history: History) -> int:
    """Return how many compiler processes may run at a time, over all cells.

    A profile that measured only some of the cell's steps can lower that number, but not raise it.
    """
    if cell.job_memory:
        return machine.jobs(cell.job_memory)
    usual = machine.jobs(_TORCH_JOB_MEMORY if cell.torch else _JOB_MEMORY)
    if not history.peak_memory:
        return usual
    measured = machine.jobs(_with_headroom(history.peak_memory))
    return measured if history.is_whole else min(measured, usual)


def _with_headroom(peak_memory: int) -> int:
    """Add room for the launcher, and for a source that has grown since it was measured."""
    return peak_memory + peak_memory // 4 + _LAUNCHER_MEMORY


@contextlib.contextmanager
def showing_time_left(
    history: History,
    phase: str,
    jobs: int,
    read_journal: Callable[[], Journal],
    report: Callable[[str, int, int], None],
) -> Iterator[None]:
    """While the block runs, report the phase with its estimated time left, and the files done and in all."""
    if not history.files:
        yield
        return
    ended = threading.Event()

    def watch() -> None:
        while True:
            done = history.files.keys() & read_journal().compiled_sources
            left = sum(cost.cpu_seconds for name, cost in history.files.items() if name not in done)
            estimate = f"{ESTIMATE}{_rounded(left / jobs)} left" if left else ""
            report(phase + estimate, len(done), len(history.files))
            if ended.wait(_SECONDS_BETWEEN_ESTIMATES):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _rounded(seconds: float) -> str:
    if seconds < 60:
        return f"{max(10, round(seconds, -1)):.0f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
