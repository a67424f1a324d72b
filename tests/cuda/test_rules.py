import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelforge.cuda import Gpu, Target, Toolkit, parse_targets
from wheelforge.cuda.gpu import COMPILED_GPUS
from wheelforge.cuda.target import best_target
from wheelforge.cuda.toolkit import KNOWN_TOOLKITS, driver_for_ptx
from wheelforge.support.errors import InputError

quick = settings(derandomize=True, deadline=None, max_examples=200)
TARGETS = st.sampled_from(
    sorted({t for toolkit in KNOWN_TOOLKITS for arch in toolkit.archs for t in parse_targets(f"{arch}+ptx")})
)
GPUS = st.sampled_from(COMPILED_GPUS)


@pytest.mark.parametrize(
    ("fatbin", "loaded"),
    [
        *((absent, None) for absent in ("sm_80", "sm_89", "sm_100", "sm_100f", "compute_100")),
        ("sm_90", "sm_90"),
        ("sm_90 sm_90a", "sm_90a"),
        ("sm_90a sm_90", "sm_90a"),
        ("sm_90 compute_90a", "sm_90"),
        ("compute_90a", "compute_90a"),
        ("compute_70", "compute_70"),
        ("compute_80", "compute_80"),
        ("compute_80 compute_89", "compute_89"),
        ("compute_80 compute_120", "compute_80"),
        ("compute_80 sm_90", "sm_90"),
        ("sm_90 compute_90", "sm_90"),
    ],
)
def test_what_an_h200_was_measured_to_load(fatbin, loaded):
    assert str(best_target(parse_targets(fatbin), Gpu(90), {})) == str(loaded)


def test_driver_580_was_measured_to_take_ptx_of_cuda_13_0_but_not_of_13_2():
    needs = [driver_for_ptx(Toolkit.parse(cuda).release.ptx_isa) for cuda in ("12.4", "12.9", "13.0", "13.2")]
    assert [driver <= 580 for driver in needs] == [True, True, True, False]


@pytest.mark.parametrize(("isa", "driver"), [((6, 5), 440), ((7, 6), 510), ((8, 5), 555), ((99, 0), None)])
def test_the_first_driver_for_a_ptx_version(isa, driver):
    assert driver_for_ptx(isa) == driver


@pytest.mark.parametrize(
    ("target", "gpus"),
    [
        ("sm_80", "8.0 8.6 8.8 8.9"),
        ("sm_87", "8.7"),
        ("sm_100a", "10.0"),
        ("sm_100f", "10.0 10.3 10.7"),
        ("compute_103f", "10.3 10.7"),
        ("sm_110f", "11.0"),
        ("sm_120f", "12.0 12.1"),
        ("compute_107", "10.7 11.0 12.0 12.1"),
    ],
)
def test_where_a_target_runs(target, gpus):
    assert " ".join(str(gpu) for gpu in COMPILED_GPUS if parse_targets(target)[0].runs_on(gpu)) == gpus


@quick
@given(TARGETS, GPUS)
def test_code_never_runs_backwards_and_a_suffix_only_narrows(target, gpu):
    assert target.runs_on(target.gpu)
    if target.runs_on(gpu):
        assert gpu >= target.gpu
        assert Target(target.sm, "", target.ptx).runs_on(gpu)
        assert Target(target.sm, target.suffix, ptx=True).runs_on(gpu)
        assert (target.ptx and not target.suffix) or gpu.major == target.gpu.major


@quick
@given(st.lists(TARGETS, max_size=5), GPUS)
def test_the_choice_ignores_order_and_prefers_machine_code(targets, gpu):
    best = best_target(targets, gpu, {})
    runnable = [target for target in targets if target.runs_on(gpu)]
    assert best == best_target(targets[::-1], gpu, {})
    assert (best is None) == (not runnable)
    assert best is None or best.ptx == all(target.ptx for target in runnable)


@st.composite
def spellings(draw):
    target = draw(TARGETS)
    number = draw(st.sampled_from([target.arch, f"{target.gpu}{target.suffix}"]))
    forms = ["compute_{}", "{}-virtual"] if target.ptx else ["{}", "sm{}", "sm_{}", "{}-real"]
    word = draw(st.sampled_from(forms)).format(number)
    return target, draw(st.sampled_from([word, word.upper(), word.title()]))


@quick
@given(st.lists(spellings(), min_size=1, max_size=5), st.sampled_from([";", ",", " ", ", ", "\n"]))
def test_every_spelling_means_its_target(pairs, separator):
    assert parse_targets(separator.join(word for _, word in pairs)) == tuple(dict(pairs))


@pytest.mark.parametrize(
    "text", ["", ";", "8", "800", "8.10", "sm_", "90b", "compute_90+ptx", "90+", "٨٠", "native"]
)
def test_what_is_no_target_is_refused(text):
    with pytest.raises(InputError):
        parse_targets(text)


@pytest.mark.parametrize(
    ("name", "gpu"),
    [
        ("8.9", "8.9"),
        ("sm_120", "12.0"),
        ("h100", "9.0"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "8.9"),
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("H100 NVL", "9.0"),
        ("Tesla V100-PCIE-16GB", "7.0"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0"),
        ("RTX A6000", "8.6"),
        ("Jetson Orin Nano", "8.7"),
        ("Titan V", "7.0"),
    ],
)
def test_gpus_by_name(name, gpu):
    assert str(Gpu.parse(name)) == gpu


@pytest.mark.parametrize("name", ["", "8", "RTX", "RTX 6000", "MI300", "9.0a"])
def test_what_is_no_gpu_is_refused(name):
    with pytest.raises(InputError):
        Gpu.parse(name)
