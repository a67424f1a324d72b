"""Batches of cells for the jobs of a workflow."""

import pytest
from matrices import matrix, plan

from wheelforge.plan.farm import all_cells
from wheelforge.release.workflow.jobs import batch_by_platform


@pytest.mark.parametrize(("limit", "sizes"), [(2, [6, 6]), (3, [2, 4, 6]), (100, [2] * 6)])
def test_batches_keep_families_whole_and_platforms_apart(limit, sizes):
    axes = matrix(cuda="[12.6, 12.9, 13.0]", python="[3.11, 3.12]", platform="[x86_64, aarch64]")
    cells = all_cells([plan(axes)])
    batches = batch_by_platform(cells, limit)
    assert [len(batch) for batch in batches] == sizes
    assert sorted(cell.id for batch in batches for cell in batch) == sorted(cell.id for cell in cells)
    assert all(len({cell.platform for cell in batch}) == 1 for batch in batches)
