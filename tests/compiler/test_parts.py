"""How a cell's CUDA files are divided into parts."""

import random

import pytest

from wheelforge.compiler.journal import CudaFile
from wheelforge.compiler.parts import Part, share_of


def file(number, size=1000, targets=1):
    return CudaFile(f"name{number}", f"/project/k{number}.cu", size, targets)


def deal(files, count, seed="ops"):
    """Each part sees the files in an order of its own, as under ninja."""
    shares = []
    for number in range(1, count + 1):
        shuffled = random.Random(number).sample(files, len(files))
        shares.append(share_of(Part(number, count), shuffled, seed))
    return shares


@pytest.mark.parametrize(("files", "count"), [(16, 4), (17, 4), (100, 7), (3, 8), (5, 1), (0, 2)])
def test_like_files_divide_evenly(files, count):
    like = [file(number, size=1000 + number) for number in range(files)]
    shares = deal(like, count)
    assert sorted(name for share in shares for name in share) == sorted(each.name for each in like)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize("large", [file(9, size=100_000), file(9, targets=7)])
def test_a_large_file_counts_for_several(large):
    assert {"name9"} in deal([*map(file, range(4)), large], 2)


def test_the_odd_file_of_each_cell_is_not_always_the_first_parts():
    assert {deal([file(0)], 2, seed).index({"name0"}) for seed in "abcdefgh"} == {0, 1}
