"""What `inspect` says of sizes, and of dropping a target."""

from dataclasses import replace

import pytest
from check_samples import as_json, compiled

from wheelforge.binary.inventory import Binary, Fatbin, Image, Inventory
from wheelforge.check.costs import NO_KERNEL, by_template
from wheelforge.check.views.inventory import inspect_document
from wheelforge.cuda import Target, parse_targets


def images(targets, *kernels):
    return tuple(
        Image("ptx" if each.ptx else "sass", each, 100, frozenset(kernels)) for each in parse_targets(targets)
    )


def costs(*fatbins):
    binary = Binary("a.so", "elf", tuple(map(Fatbin, fatbins)), machine="x86_64")
    (file,) = inspect_document([Inventory("a.so", 1, (binary,))]).blocks
    (section,) = [each for each in file.blocks if "drop" in each.title]
    return {target: cost for target, _, cost in section.table.rows}


def test_dropping_loses_a_gpu_or_leaves_it_to_other_code():
    assert costs(images("75 80 86 120+ptx", "k")) == {
        "sm_75": "7.5: lost",
        "sm_80": "8.0: lost",
        "sm_86": "8.6, 8.9: left to sm_80",
        "sm_120": "12.0, 12.1: left to PTX",
        "compute_120": "future GPUs: lost",
    }


def test_dropping_specialised_code_loses_its_kernels_only():
    assert costs(images("90", "k"), images("90a", "a", "b"))["sm_90a"] == "9.0: 2 kernels lost"


def test_a_fallback_that_lacks_a_kernel_or_has_a_stub_loses_it():
    stub = replace(images("80", "a", "b")[0], hollow=frozenset("b"))
    assert costs((stub, *images("86", "a", "b", "c")))["sm_86"] == "8.6, 8.9: 2 kernels lost"


def test_unread_code_is_not_said_to_cost_nothing():
    assert costs((Image("lto", Target(80), 9, undecoded="LTO-IR"),))["lto_80"].startswith("not known")


def test_templates_share_an_image_by_code_size():
    code = {"_Z4gemmILi1EEvv": 30, "_Z4gemmILi2EEvv": 50, "copy": 20}
    image = Image("sass", Target(80), 100, frozenset(code), unpacked_size=1000, code_sizes=code)
    binary = Binary("a.so", "elf", (Fatbin((image, Image("sass", Target(90), 7))),))
    assert by_template([binary]) == [
        ("gemm", 2, 80, 800),
        ("copy", 1, 20, 200),
        (NO_KERNEL, 0, 7, 7),
    ]


SOURCE = """
template <int N> __global__ void large(float* x) {
#pragma unroll
  for (int i = 0; i < 200; i++) x[i * N] = x[i + 1] * x[i + 7];
}
template __global__ void large<2>(float*);
template __global__ void large<3>(float*);
__global__ void small(float* x) { *x = 1; }
"""


@pytest.mark.toolchain
def test_raw_bytes_are_those_of_a_build_without_compression(capsys, tmp_path):
    found = {}
    for flag in ("-compress-all", "-compress=false"):
        (tmp_path / "k.o").write_bytes(compiled(SOURCE, "80+ptx", "-c", f"-Xfatbin={flag}"))
        (found[flag],) = as_json(capsys, "inspect", tmp_path / "k.o")[1]["files"]
    packed, plain = (file["binaries"][0]["targets"] for file in found.values())
    for target in ("sm_80", "compute_80"):
        assert packed[target]["bytes"] < plain[target]["bytes"] / 2
        assert packed[target]["raw_bytes"] == pytest.approx(plain[target]["bytes"], rel=0.01)
    large, small = found["-compress-all"]["templates"]
    assert (large["name"], large["kernels"], small["name"]) == ("large", 2, "small")
    assert large["bytes"] > 20 * small["bytes"]
    assert large["bytes"] + small["bytes"] == pytest.approx(
        sum(each["bytes"] for each in packed.values()), abs=1
    )
