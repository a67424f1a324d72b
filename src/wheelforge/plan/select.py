"""Choosing cells, as `--only` and `--shard` do."""

import heapq
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from wheelforge.plan.cell import Plan
from wheelforge.plan.farm import Farm, MatrixCell, qualified
from wheelforge.support.errors import InputError
from wheelforge.support.text import listed

_NAMES_SHOWN = 6
# A family compiles its targets once. Each further Python costs far less than a target.
_COST_OF_A_TARGET = 4
_COST_OF_A_FURTHER_PYTHON = 1


def select(farm: Farm, only: Sequence[str] = (), shard: str | None = None) -> Farm:
    """Keep the cells that match one of the globs, and of those the shard `K/N`, which may be empty.

    A matrix that failed stays among the failures only if a glob might have chosen one of its cells.
    """
    cells = farm.cells
    failed = farm.failed
    if only:
        chosen: set[MatrixCell] = set()
        for pattern in only:
            chosen.update(_matching_cells(farm, pattern))
        cells = [cell for cell in cells if cell in chosen]
        failed = [matrix for matrix in failed if any(_may_choose(pattern, matrix.name) for pattern in only)]
    if shard is not None:
        cells = _balanced_shard(cells, *parse_k_of_n(shard, "--shard"))
    return replace(farm, cells=cells, failed=failed)


def parse_k_of_n(text: str, option: str) -> tuple[int, int]:
    """Parse the `K/N` that was given to `--shard` or `--part`."""
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"{option} {text!r} is not K/N with K from 1 to N: write one such as 2/4")
    return int(match[1]), int(match[2])


def _matching_cells(farm: Farm, pattern: str) -> list[MatrixCell]:
    """Return the cells that `GLOB` or `NAME/GLOB` matches. Raises if it can match none."""
    has_name = "/" in pattern
    matching = [each for each in farm.cells if fnmatchcase(each.id if has_name else each.cell.id, pattern)]
    if matching or any(_may_choose(pattern, matrix.name) for matrix in farm.failed):
        return matching
    raise InputError(f"--only {pattern!r} matches {_what_matches_instead(farm, pattern)}")


def _may_choose(pattern: str, matrix: str) -> bool:
    name_glob, slash, _ = pattern.partition("/")
    return not slash or fnmatchcase(matrix, name_glob)


def _what_matches_instead(farm: Farm, pattern: str) -> str:
    """Return the end of the message for a pattern that matches no cell."""
    if farm.folder is None:
        return _why_left_out(farm.plans, pattern) or _hint_at_ids(farm, pattern)
    names = [plan.name for plan in farm.plans]
    plans = [plan for plan in farm.plans if _may_choose(pattern, plan.name)]
    if not plans:
        return f"no matrix of {farm.folder}. The matrices are {listed(names, _NAMES_SHOWN)}"
    if any(fnmatchcase(name, pattern) for name in names):
        return f"no cell: for a whole matrix, write '{pattern}/*'"
    if reason := _why_left_out(plans, pattern.split("/", 1)[-1]):
        return reason
    ids = [qualified(plan, cell.id) for plan in plans for cell in plan.cells]
    return f"no cell: a glob must fit the whole id. The cells are {listed(ids, _NAMES_SHOWN)}"


def _why_left_out(plans: Sequence[Plan], id_glob: str) -> str | None:
    for plan in plans:
        for cell_id, reason in plan.left_out.items():
            if fnmatchcase(cell_id, id_glob):
                return f"only cells that are left out: {reason}"
    return None


def _hint_at_ids(farm: Farm, pattern: str) -> str:
    ids = [cell.id for cell in farm.cells]
    widened = f"*{pattern.strip('*')}*"
    if any(fnmatchcase(cell_id, widened) for cell_id in ids):
        return f"no cell: a glob must fit the whole id, so try {widened!r}"
    return f"no cell. The cells are {listed(ids, _NAMES_SHOWN)}"


def group_by_family(cells: Iterable[MatrixCell]) -> dict[str, list[MatrixCell]]:
    """Group the cells that differ in Python alone, by `MatrixCell.family`."""
    families: dict[str, list[MatrixCell]] = {}
    for cell in cells:
        families.setdefault(cell.family, []).append(cell)
    return families


def _balanced_shard(cells: Sequence[MatrixCell], number: int, count: int) -> tuple[MatrixCell, ...]:
    """Return shard `number`, from 1, of `count` shards of about equal work. It may be empty."""
    costs = {name: _cost(family) for name, family in group_by_family(cells).items()}
    shards = range(1, min(count, len(costs)) + 1)
    loads = [(0, shard) for shard in shards]
    chosen = set()
    # The most expensive family that is left goes to the shard with the least work.
    for name in sorted(costs, key=lambda name: (-costs[name], name)):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + costs[name], shard))
        if shard == number:
            chosen.add(name)
    return tuple(cell for cell in cells if cell.family in chosen)


def _cost(family: Sequence[MatrixCell]) -> int:
    return _COST_OF_A_TARGET * len(family[0].cell.targets) + _COST_OF_A_FURTHER_PYTHON * (len(family) - 1)
