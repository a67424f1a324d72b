"""Adding up a build's steps by file, by target and by kind of step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from wheelforge.compiler.journal import Step

HOST = "host"
"""In place of a target: the host side, and steps for all targets at once."""


@dataclass(frozen=True)
class Total:
    name: str
    cpu_seconds: float
    peak_memory: int
    bytes: int
    cached_steps: int
    """These count for the bytes, and took no time."""


def by_file(steps: Sequence[Step]) -> list[Total]:
    """The bytes are those of the object or library."""
    return _totals(steps, lambda step: step.path, ("gcc", "nvcc", "link"))


def by_target(steps: Sequence[Step]) -> list[Total]:
    """The bytes are those of the machine code, before fatbinary compresses it."""
    return _totals(steps, lambda step: step.target or HOST, ("ptxas",))


def by_step(steps: Sequence[Step]) -> list[Total]:
    return _totals(steps, lambda step: step.step, {step.step for step in steps})


def _totals(steps: Sequence[Step], name_of: Callable[[Step], str], sized: Iterable[str]) -> list[Total]:
    """The dearest first."""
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
