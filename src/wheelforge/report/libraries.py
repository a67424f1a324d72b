"""The table of library by GPU, and what it sets aside as specialised."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from wheelforge.check.result import Coverage, FileResult
from wheelforge.report.tables import Table
from wheelforge.support.text import count, listed

_WORST_FIRST = ("none", "partial", "unknown", "jit", "aside", "native", "-")
_LONGEST_PATH = 48
_MOST_TARGETS = 5


def library_table(result: FileResult, most: int | None) -> tuple[Table, list[str]]:
    """The worst first, in at most so many rows, and a note on those left out."""
    states: dict[str, list[str]] = defaultdict(lambda: ["-"] * len(result.gpus))
    kernels: dict[str, int] = defaultdict(int)
    for column, gpu in enumerate(result.gpus.values()):
        for coverage in gpu.coverage:
            states[coverage.binary][column] = _state(coverage)
            kernels[coverage.binary] = max(kernels[coverage.binary], len(coverage.kernels))
    paths = sorted(states, key=lambda path: (_badness(states[path]), -kernels[path], path))

    # Where there is no room for all, libraries that fare alike share a row.
    crowded = most is not None and len(paths) > most
    groups: dict[object, list[str]] = defaultdict(list)
    for path in paths:
        groups[tuple(states[path]) if crowded else path].append(path)
    rows = []
    left_out = len(paths)
    for group in list(groups.values())[:most]:
        names = group if most is None else [_shortened(path) for path in group]
        rows.append((listed(names, 1), f"{sum(kernels[path] for path in group):,}", *states[group[0]]))
        left_out -= len(group)
    table = Table(("library", "kernels", *result.gpus), tuple(rows), frozenset({1}), names=frozenset({0}))
    return table, [f"and {count(left_out, 'more file')}, none of them worse"] if left_out else []


def set_aside_notes(result: FileResult, most: int | None) -> list[str]:
    if not result.specialized:
        return []
    how = "Set aside" if result.question.allow_specialized else "--allow-specialized would set aside"
    notes = [f"{how} as specialised for other GPUs (marked * or aside):"]
    kernels: Counter[tuple[str, str]] = Counter()
    for code in result.specialized:
        kernels[code.binary, listed(code.targets, None if most is None else _MOST_TARGETS)] += len(
            code.kernels
        )
    ranked = kernels.most_common()
    for (binary, targets), number in ranked[:most]:
        notes.append(f"  {count(number, 'kernel')} for {targets} in {binary}")
    if most is not None and len(ranked) > most:
        rest = sum(number for _, number in ranked[most:])
        notes.append(f"  and {count(rest, 'kernel')} in {count(len(ranked) - most, 'more group')}")
    return notes


def _state(coverage: Coverage) -> str:
    if coverage.common is None:
        return "aside"
    return f"{coverage.common}*" if coverage.set_aside else coverage.common


def _badness(states: Sequence[str]) -> int:
    return min(_WORST_FIRST.index(state.rstrip("*")) for state in states)


def _shortened(path: str) -> str:
    """Both ends, since the files of one folder differ at either."""
    if len(path) <= _LONGEST_PATH:
        return path
    start = _LONGEST_PATH // 4
    return f"{path[:start]}…{path[start + 1 - _LONGEST_PATH :]}"
