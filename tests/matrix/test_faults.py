"""Mistakes that people have really made in a matrix."""

import pytest
from matrices import cell, cells, matrix, problem, refusal, spelt


def test_unquoted_numbers_keep_their_digits():
    only = cell(python="[3.10]", cuda="[13.0]", sm="[8.0]")
    assert (only.python, only.cuda_version, spelt(only.targets)) == ("3.10", "13.0", "sm_80")
    assert only.id == "cu130-default-cp310"


def test_a_target_that_is_too_new_is_shown_with_its_way_out():
    assert str(refusal(matrix(cuda="12.6", sm="[80, 90, 120]"))) == (
        "matrix.yaml:3:14: CUDA 12.6 cannot compile sm_120\n"
        "  3 | sm: [80, 90, 120]\n"
        "    |              ^^^\n"
        "  sm_120 needs CUDA 12.8 or later. To build it only there, write:\n"
        '    {sm: 120, when: {cuda: ">=12.8"}}'
    )


def test_a_dropped_target_names_the_last_release_that_has_it():
    assert "12.9 is the last" in problem(cuda="13.0", sm="[70, 80]").hint


@pytest.mark.parametrize("target", ["70", "101a", "120+ptx", "compute_121", "100f", "110"])
def test_the_suggested_condition_mends_the_matrix(target):
    cudas = "[12.6, 12.8, 12.9, 13.0]"
    suggestions = {
        p.hint.splitlines()[-1] for p in refusal(matrix(cuda=cudas, sm=f"[80, {target}]")).problems
    }
    (suggestion,) = suggestions
    planned = cells(cuda=cudas, sm=f"[80, {suggestion}]").values()
    assert {len(each.targets) > 1 for each in planned} == {True, False}


def test_a_gpu_that_ran_on_a_dropped_target_is_not_lost_silently():
    found = problem(cuda="[12.9, 13.0]", sm='[{sm: 70, when: {cuda: "<13"}}, 80]', gpus="[7.5]")
    assert (found.line, found.message) == (4, "with CUDA 13.0, no target runs on GPU 7.5")
    assert "sm_70" in found.hint
    assert "Add 75" in found.hint


@pytest.mark.parametrize("word", ["native", "NATIVE", "all-major"])
def test_the_builders_gpu_is_refused(word):
    assert "builder's GPU" in problem(sm=f"[{word}]").hint


@pytest.mark.parametrize(
    "setting",
    [
        {"nvcc_flags": "[--compress-mode=size]"},
        {"nvcc_flags": "-O3 -compress-mode size"},
        {"nvcc_flags": "[--compress-mode, size]"},
        {"env": "{NVCC_APPEND_FLAGS: --compress-mode=size}"},
        {"modules": "{a: {files: a.so, nvcc-flags: --compress-mode=size}}"},
    ],
)
def test_compression_needs_its_nvcc_and_its_driver(setting):
    assert "CUDA 12.6 has no --compress-mode" in problem(cuda="12.6", **setting).message
    assert "needs driver 550" in problem(cuda="12.8", check="{min-driver: 525}", **setting).message
    assert cell(cuda="12.8", check="{min-driver: 550}", **setting).policy.min_driver == 550


def test_min_driver_holds_for_machine_code_and_for_promised_ptx():
    assert "CUDA 13.0 needs driver 580" in problem(cuda="13.0", check="{min-driver: 525}").message
    assert "needs driver 575" in problem(sm="[80, compute_90]", check="{min-driver: 525}").message
    assert cell(sm="[80, 90+ptx]", check="{min-driver: 525.60.13}").policy.min_driver == 525


@pytest.mark.parametrize(
    "keys",
    [
        {"label": "none", "cuda": "[12.6, 13.0]"},
        {"label": "name", "cuda": "[12.6, 12.9]"},
        {"label": "name", "sm": "{a: 80, b: 90}"},
        {"label": "none", "cuda": "13.0", "torch": "[2.10, 2.11]"},
        {"cuda": "13.0", "torch": "[2.11, 2.11.0]", "sm": "{default: 80, 0: 90}"},
    ],
)
def test_cells_may_not_share_a_file_name(keys):
    assert "share one file name" in problem(**keys).message


def test_labels_that_tell_cells_apart_are_taken():
    named = cells(label="name", cuda="[12.6, 13.0]", python="[3.11, 3.12]", platform="[x86_64, arm64]")
    assert {each.name_suffix for each in named.values()} == {"-cu12", "-cu13"}
    assert cell(sm="{Data_Center-01: 80}").local_label == "cu129.data.center.1"
