"""Dividing cells among the jobs of a GitHub `strategy.matrix`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wheelforge.plan.farm import MatrixCell
from wheelforge.plan.shard import batch_by_platform, group_by_family
from wheelforge.support.digest import digest
from wheelforge.support.errors import InputError

MAX_JOBS = 256
RUNNERS: Mapping[str, str] = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm"}


@dataclass(frozen=True)
class Job:
    """Only strings: GitHub would read a number such as 3.10 as 3.1."""

    id: str
    """Unique in the matrix, and valid as the name of an artifact or a cache."""
    runner: str
    platform: str
    cells: str
    """Ids, separated by spaces. In a farm, each is NAME/ID."""
    matrix: str | None = None
    """In a farm, the names of the cells' matrices, separated by spaces."""


def plan_jobs(
    cells: Sequence[MatrixCell], runners: Mapping[str, str] = RUNNERS, max_jobs: int = MAX_JOBS
) -> list[Job]:
    """One job for each family of cells. Past `max_jobs`, families of one platform share a job."""
    platforms = {cell.platform for cell in cells}
    if not len(platforms) <= max_jobs <= MAX_JOBS:
        raise InputError(
            f"--max-jobs must be from {len(platforms)} (one for each platform) to {MAX_JOBS} (GitHub's limit)"
        )
    jobs = []
    for batch in batch_by_platform(cells, max_jobs):
        platform = batch[0].platform
        cell_ids = " ".join(cell.id for cell in batch)
        names = dict.fromkeys(cell.plan.name for cell in batch if cell.plan.farm)
        jobs.append(Job(_job_id(batch), runners[platform], platform, cell_ids, " ".join(names) or None))
    return jobs


def most_groups(parts: int) -> int:
    """How many groups of cells fit GitHub's limit, if each has this many compile jobs and one that builds."""
    return MAX_JOBS // (parts + 1)


def _job_id(cells: Sequence[MatrixCell]) -> str:
    families = [family.replace("/", "-") for family in group_by_family(cells)]
    if len(families) == 1:
        return families[0]
    return f"{families[0]}+{len(families) - 1}-{digest(families)[:6]}"
