import pytest
from matrices import cell, matrix, plan

from wheelforge.matrix.load import load_plan
from wheelforge.plan.digest import settings_digest
from wheelforge.plan.farm import Farm, all_cells
from wheelforge.plan.select import parse_k_of_n, select
from wheelforge.support.errors import InputError

PLAN = plan(matrix(cuda="[12.6, 12.9, 13.0]", python="[3.11, 3.12]", sm="{big: [80, 86, 89, 90], small: 90}"))


def chosen_cells(planned, only, shard):
    return [each.cell for each in select(Farm([planned], all_cells([planned])), only, shard).cells]


def ids(cells):
    return [each.id for each in cells]


def test_globs_add_up_in_the_plans_order():
    chosen = chosen_cells(PLAN, ["cu130-big-*", "cu126-*-cp312"], None)
    assert ids(chosen) == ["cu126-big-cp312", "cu126-small-cp312", "cu130-big-cp311", "cu130-big-cp312"]


def test_each_glob_must_match():
    with pytest.raises(InputError, match="cu126-big-cp311"):
        chosen_cells(PLAN, ["cu130*", "cu118*"], None)
    with pytest.raises(InputError, match=r"try '\*cp312\*'"):
        chosen_cells(PLAN, ["cp312"], None)
    with pytest.raises(InputError, match=r"try '\*big\*'"):
        chosen_cells(PLAN, ["*big"], None)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 9])
def test_shards_part_the_plan_and_keep_families_whole(count):
    shards = [chosen_cells(PLAN, [], f"{number}/{count}") for number in range(1, count + 1)]
    assert sorted(name for shard in shards for name in ids(shard)) == sorted(ids(PLAN.cells))
    assert sum(len({each.family for each in shard}) for shard in shards) == 6


def test_shards_are_balanced_whatever_the_files_order():
    other = plan(
        matrix(cuda="[13.0, 12.9, 12.6]", python="[3.12, 3.11]", sm="{small: 90, big: [80, 86, 89, 90]}")
    )
    for shard in ("1/3", "2/3", "3/3"):
        assert sorted(each.sm_set for each in chosen_cells(PLAN, [], shard)) == [
            "big",
            "big",
            "small",
            "small",
        ]
        assert set(ids(chosen_cells(PLAN, [], shard))) == set(ids(chosen_cells(other, [], shard)))


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2", "a/b", "1/0", ""])
def test_a_bad_shard_is_refused(shard):
    with pytest.raises(InputError, match="K/N"):
        chosen_cells(PLAN, [], shard)


@pytest.mark.parametrize("text", ["", "2", "0/4", "5/4", "1/0", "-1/2", "a/b", "1/2/3", "1/" + "9" * 5000])
def test_a_bad_k_of_n_is_refused_in_its_options_name(text):
    with pytest.raises(InputError, match=r"^--part .* is not K/N"):
        parse_k_of_n(text, "--part")


def test_the_digest_ignores_python_spelling_and_place(tmp_path):
    (tmp_path / "matrix.yaml").write_text(
        matrix(cuda="cu129", python="3.9", sm="9.0;8.0", env="{B: 2, A: 1}")
    )
    assert settings_digest(load_plan(tmp_path).cells[0]) == settings_digest(cell(env="{A: 1, B: 2}"))


def test_the_digest_sees_every_setting():
    changes = [
        {},
        {"cuda": "12.8"},
        {"sm": "[80, 90+ptx]"},
        {"gpus": "8.6"},
        {"env": "{A: 1}"},
        {"cmake_defines": "{A: 1}"},
        {"nvcc_flags": "-O3"},
        {"layout": "split"},
        {"stand_ins": "{gpu: 8.7, sm: 80}"},
        {"modules": "{m: {files: f}}"},
        {"check": "{require: k}"},
        {"imports": "[]"},
        {"test": "true"},
    ]
    assert len({settings_digest(cell(**change)) for change in changes}) == len(changes)
