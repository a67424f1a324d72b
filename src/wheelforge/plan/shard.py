"""Dividing cells among machines. A family is never divided, since its cells share their device code."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

from wheelforge.plan.farm import MatrixCell

# A family compiles its targets once. Each further Python costs far less than a target.
_COST_OF_A_TARGET = 4
_COST_OF_A_FURTHER_PYTHON = 1


def group_by_family(cells: Iterable[MatrixCell]) -> dict[str, list[MatrixCell]]:
    """Group the cells that differ in Python alone, by `MatrixCell.family`."""
    families: dict[str, list[MatrixCell]] = {}
    for cell in cells:
        families.setdefault(cell.family, []).append(cell)
    return families


def balanced_shard(cells: Sequence[MatrixCell], number: int, count: int) -> tuple[MatrixCell, ...]:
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


def batch_by_platform(cells: Sequence[MatrixCell], limit: int) -> list[list[MatrixCell]]:
    """Make one batch for each family. Past `limit` batches, families of one platform share a batch.

    `limit` must be at least the number of platforms.
    """
    by_platform: dict[str, list[list[MatrixCell]]] = {}
    for family in group_by_family(cells).values():
        by_platform.setdefault(family[0].platform, []).append(family)
    family_counts = {platform: len(families) for platform, families in by_platform.items()}
    batches = []
    for platform, count in _batch_counts(family_counts, limit).items():
        batches += _join_neighbours(by_platform[platform], count)
    return batches


def _cost(family: Sequence[MatrixCell]) -> int:
    return _COST_OF_A_TARGET * len(family[0].cell.targets) + _COST_OF_A_FURTHER_PYTHON * (len(family) - 1)


def _batch_counts(family_counts: Mapping[str, int], limit: int) -> dict[str, int]:
    """Count the batches of each platform. Each further one goes where the batches are the fullest."""
    counts = dict.fromkeys(family_counts, 1)
    total = min(limit, sum(family_counts.values()))
    for _ in range(total - len(counts)):
        fullest = max(counts, key=lambda platform: family_counts[platform] / counts[platform])
        counts[fullest] += 1
    return counts


def _join_neighbours(families: Sequence[list[MatrixCell]], count: int) -> list[list[MatrixCell]]:
    """Make `count` batches. Neighbours stay together, since they tend to share a toolchain."""
    batches = []
    for number in range(count):
        start = len(families) * number // count
        end = len(families) * (number + 1) // count
        batch = []
        for family in families[start:end]:
            batch += family
        batches.append(batch)
    return batches
