"""The cores and memory that this process may really use, and how many jobs fit in them."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

_KERNEL_SETTINGS = Path("/proc/sys/vm")


@dataclass(frozen=True)
class Resources:
    """A number of cores, and bytes of memory."""

    cores: int
    memory: int

    def jobs(self, memory_per_job: int) -> int:
        """Return how many processes of this size fit at a time, and at least one."""
        return max(1, min(self.cores, self.memory // memory_per_job))


def available(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> Resources:
    """Find what this process may use, by its CPU affinity, the free memory and its control groups."""
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    memory = [psutil.virtual_memory().available]
    for folder in _groups(cgroups, membership):
        quota = _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cores.append(math.ceil(quota[0] / quota[1]))
        memory += _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
    return Resources(min(cores), min(memory))


def memory_is_overcommitted() -> bool:
    """Whether a lack of memory ends in a kill, as is usual, and not in a refused allocation."""
    return _numbers(_KERNEL_SETTINGS, "overcommit_memory") != [2]


def _groups(cgroups: Path, membership: Path) -> Iterator[Path]:
    """Yield this process's control groups, of version 1 or 2, and those above them, whose limits hold too."""
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            yield cgroups / controllers / level


def _numbers(folder: Path, *names: str) -> list[int]:
    """Read the numbers in these files. That leaves out `max` and -1, which mean no limit."""
    words = []
    for name in names:
        if (folder / name).exists():
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]
