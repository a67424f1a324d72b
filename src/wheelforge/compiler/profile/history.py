"""The stored profile of a cell, and what a later build learns from it."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

from wheelforge.build.provenance import PROBE_FOLDER
from wheelforge.compiler.journal import Step
from wheelforge.compiler.launcher.settings import PROJECT
from wheelforge.plan.cell import Cell, Plan
from wheelforge.support import files, versioned
from wheelforge.support.digest import digest
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder

_TIMES_THE_MEDIAN_IS_LONG = 1.5
_MOST_LONG_FILES = 100


class FileCost(BaseModel, frozen=True, allow_inf_nan=False):
    cpu_seconds: NonNegativeFloat
    peak_memory: NonNegativeInt
    is_whole: bool
    """False if some of its steps came from the cache, and so were not measured."""


class History(BaseModel, frozen=True):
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
        seconds = {name: cost.cpu_seconds for name, cost in self.files.items()}
        if not seconds:
            return []
        least = _TIMES_THE_MEDIAN_IS_LONG * statistics.median(seconds.values())
        longest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_MOST_LONG_FILES]
        return [name for name in longest if seconds[name] > least]

    def updated(self, steps: Sequence[Step]) -> "History":
        """With the files of this build. A whole measurement outlasts a later one that the cache cut short."""
        by_file: dict[str, list[Step]] = {}
        for step in steps:
            if step.step != "link" and _comes_again(step.file):
                by_file.setdefault(step.file, []).append(step)
        costs = {}
        for name, own in by_file.items():
            cost = FileCost(
                cpu_seconds=sum(step.cpu_seconds for step in own),
                peak_memory=max(step.peak_memory for step in own),
                is_whole=not any(step.cached for step in own),
            )
            earlier = self.files.get(name)
            costs[name] = earlier if earlier and earlier.is_whole and not cost.is_whole else cost
        return History(files=costs)


def _comes_again(source: str) -> bool:
    """A probe has another name in each build."""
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
