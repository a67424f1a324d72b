from dataclasses import replace

import pytest

from wheelforge.binary.inventory import Binary, Fatbin, Image, Inventory
from wheelforge.binary.readers.cuobjdump import disagreements
from wheelforge.cuda import Target

IMAGE = Image("sass", Target(90), 1, frozenset({"a", "b"}))


def inventory(*fatbins, problems=()):
    return Inventory("p.whl", 1, (Binary("k.so", "elf", tuple(map(Fatbin, fatbins)), problems=problems),))


@pytest.mark.parametrize(
    ("dumped", "expected"),
    [
        (inventory(), "only the own reader finds device code"),
        (inventory(problems=("cuobjdump could not read it",)), "cuobjdump could not read it"),
        (inventory((IMAGE, IMAGE)), "cuobjdump 2 entries in 1 fatbins"),
        (inventory((replace(IMAGE, target=Target(90, "a")),)), "sm_90 where cuobjdump finds sm_90a"),
        (inventory((replace(IMAGE, kernels=frozenset("a")),)), "only the own reader finds b in sm_90"),
        (inventory((replace(IMAGE, kernels=frozenset("abcd")),)), "only cuobjdump finds c and 1 more"),
    ],
)
def test_each_kind_of_difference(dumped, expected):
    [found] = disagreements(inventory((IMAGE,)), dumped)
    assert found.startswith("k.so: ")
    assert expected in found


def test_what_cuobjdump_does_not_tell_is_no_difference():
    own = replace(IMAGE, target=Target(90, "a"), hollow=frozenset("a"), reporting={"b": 256})
    assert disagreements(inventory((own,)), inventory((IMAGE,))) == ()


def test_a_long_list_is_folded():
    found = disagreements(inventory((IMAGE,) * 50), inventory((replace(IMAGE, kernels=frozenset()),) * 50))
    assert (len(found), found[-1]) == (11, "k.so: and 40 more differences")
