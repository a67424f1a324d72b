"""How the targets reach a project."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matrices import cell, problem, spelt

from wheelforge.cuda import Target, Toolkit, parse_targets, spelling


def env_of(**keys):
    return cell(**keys).build_specs[0].env


def test_one_list_is_spelt_for_each_build_system():
    assert env_of(sm="[80, 90a, 120+ptx]") == {
        "CUDAARCHS": "80-real;90a-real;120-real;120-virtual",
        "TORCH_CUDA_ARCH_LIST": "8.0;9.0a;12.0+PTX",
        "WHEELFORGE_GENCODE": "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a "
        "-gencode=arch=compute_120,code=sm_120 -gencode=arch=compute_120,code=compute_120",
        "WHEELFORGE_TARGETS": "sm_80 sm_90a sm_120 compute_120",
        "WHEELFORGE_SM": "80;90a;120",
    }
    assert env_of(torch="2.8")["FORCE_CUDA"] == "1"


@pytest.mark.parametrize(
    ("written", "filled"),
    [
        ("{sm_numbers}", "80;90"),
        ("{sm_dotted}", "8.0 9.0a"),
        ("{sm_json}", "[80, 90]"),
        ("{cuda_major}/{cuda_tag}/{python}", "12/cu129/3.12"),
        ("${HOME} ${sm} $(id) ${A:-{cuda}}", "${HOME} ${sm} $(id) ${A:-12.9}"),
        ('{"a":{"b":{sm_json}}} {} {1,2}', '{"a":{"b":[80, 90]}} {} {1,2}'),
        ("{{sm}} {{other}}", "{sm} {other}"),
        ("", ""),
    ],
)
def test_placeholders(written, filled):
    assert env_of(sm="[80, 90a+ptx]", env=f"{{A: '{written}'}}")["A"] == filled


def test_an_unknown_placeholder_is_an_error_but_in_a_test_command():
    assert "Did you mean {cuda}?" in problem(env="{A: '{CUDA}'}").hint
    assert cell(test="run {project} {wheel} {cuda} {x}").test == "run {project} {wheel} 12.9 {x}"


def test_values_stay_as_written():
    assert [env_of(env=f"{{A: {value}}}")["A"] for value in ("3.10", "ON", "010", "null")] == [
        "3.10",
        "ON",
        "010",
        "null",
    ]


def test_what_torch_cannot_spell_is_listed_for_the_swap():
    env = env_of(sm="[80, 100f, compute_120]")
    assert env["TORCH_CUDA_ARCH_LIST"] == "8.0;10.0;12.0+PTX"
    assert json.loads(env["WHEELFORGE_TORCH_GENCODE_FIX"]) == {
        "compute_120 sm_100 sm_120 sm_80": "sm_80 sm_100f compute_120"
    }


def test_a_list_that_holds_every_marker_is_still_told_apart():
    common = parse_targets("50 52 53 60 61 62 70 72 75 80 86 87 89 90")
    plain, family = (*common, Target(100)), (*common, Target(100, "f"))
    spellings, fixes = spelling.torch((plain, family))
    assert spellings[plain] != spellings[family]
    assert list(json.loads(fixes).values()) == [spelt(family)]


ARCHS = sorted(Toolkit(13, 4).archs)
TARGETS = st.builds(
    lambda arch, ptx: Target(int(arch.rstrip("af")), arch.lstrip("0123456789"), ptx),
    st.sampled_from(["90", "100", "100f"]) | st.sampled_from(ARCHS),
    st.booleans(),
)
LISTS = st.sets(TARGETS, min_size=1, max_size=3).map(lambda targets: tuple(sorted(targets)))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(LISTS, min_size=1, max_size=5))
def test_every_list_of_a_build_reaches_nvcc_exactly(lists):
    def after_swap(targets):
        return swaps.get(" ".join(sorted(map(str, targets))), spelt(sorted(targets)))

    spellings, fixes = spelling.torch(tuple(lists))
    swaps = json.loads(fixes or "{}")
    for exact in lists:
        assert "f" not in spellings[exact]
        assert after_swap(parse_targets(spellings[exact])) == spelt(exact)
        assert after_swap(exact) == spelt(exact)
        assert parse_targets(spelling.cmake(exact)) == exact
