"""The fast search gives what bytes.find does."""

import io
import random

from hypothesis import given
from hypothesis import strategies as st

from wheelforge.binary.byte_range import ByteRange
from wheelforge.binary.formats.ptx import _find_all


def find(data, needle, start, end):
    found = ByteRange.of_file(io.BytesIO(data)).slice(0, min(end, len(data))).find(needle, start)
    return -1 if found is None else found


def test_it_agrees_with_bytes_find_at_every_edge():
    needle = b"\0\xed\0U"
    data = bytearray(random.Random(1).randbytes(60_000))
    places = [0, 20_000, 40_000, len(data) - len(needle)]
    for place in places:
        data[place : place + len(needle)] = needle
    data = bytes(data)
    edges = [max(place + step, 0) for place in places for step in (-1, 0, 1, 3, 4, 5, 10**6)]
    for start in edges:
        for end in edges:
            assert find(data, needle, start, end) == data.find(needle, start, end), (start, end)
    assert list(_find_all(data, needle, len(data))) == places
    assert list(_find_all(data, needle, len(data) - 1)) == places[:-1]


@given(st.lists(st.sampled_from([0, 1, 0xED]), max_size=400).map(bytes), st.data())
def test_it_agrees_with_bytes_find_where_near_matches_abound(data, draws):
    needle = bytes(draws.draw(st.lists(st.sampled_from([0, 1, 0xED]), min_size=1, max_size=9)))
    start, end = draws.draw(st.tuples(st.integers(0, 410), st.integers(0, 410)))
    assert find(data, needle, start, end) == data.find(needle, start, end)
