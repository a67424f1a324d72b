"""What a matrix adds: require, allow, serves, modules and the split layout."""

import json
import zipfile

import pytest
from check_samples import (
    K_AND_OLD,
    K,
    codes,
    compiled,
    guarded,
    host_library,
    kernel,
    library,
    linked,
    make_wheel,
    only,
    verdicts,
    write_matrix,
)
from wheel_trees import make_tree

from wheelforge import InputError, check_file
from wheelforge.cuda import Gpu, Target, parse_targets
from wheelforge.wheel.archive import pack
from wheelforge.wheel.merge import merge_groups

pytestmark = pytest.mark.toolchain

GUARDED = K + guarded("flash") + "__global__ void idle() {}\n"


@pytest.fixture
def held(tmp_path):
    def check(files, matrix, **asked):
        return check_file(make_wheel(tmp_path, files), matrix=write_matrix(tmp_path, matrix), **asked)

    return check


def policy(text, sm="[80, 90]"):
    return f"sm: {sm}\ncheck: {{{text}}}"


def test_an_allowance_excuses_its_kernels_on_its_gpus(held):
    files = {"m/_C.so": library("80 90", K_AND_OLD)}
    result = held(files, policy("allow: [{kernels: old, gpus: '>=9.0', why: replaced}]"))
    assert (verdicts(result), codes(result)) == ({"8.0": "native", "9.0": "partial"}, [])
    for allowance in ("{kernels: old, gpus: '<9.0', why: x}", "{kernels: 'older*', why: x}"):
        result = held(files, policy(f"allow: [{allowance}]"))
        assert codes(result) == ["target-missing", "kernel-missing", "allow-unused"]


def test_an_allowance_that_excuses_nothing_is_a_warning(held):
    result = held({"m/_C.so": library("80 90")}, policy("allow: [{kernels: k, why: once true}]"))
    assert (codes(result), result.ok) == (["allow-unused"], True)


def test_no_allowance_excuses_everything(held):
    result = held({"m/_C.so": library("80")}, policy("allow: [{kernels: '*', why: x}]"))
    assert (verdicts(result)["9.0"], codes(result)) == ("none", ["target-missing", "kernel-missing"])


def test_an_allowance_does_not_excuse_jit(held):
    files = {"m/a.so": library("80 90", K_AND_OLD), "m/b.so": library("compute_80 90", K_AND_OLD)}
    result = held(files, policy("allow: [{kernels: '*', why: x}]"))
    assert codes(result) == ["jit-only", "target-extra"]


def test_a_required_kernel_must_exist_and_have_a_body(held):
    files = {"m/_C.so": library("80 90", GUARDED)}
    assert held(files, policy("require: k")).ok
    assert (
        "no kernel matches 'flush*'"
        in only(held(files, policy("require: flush*")), "required-missing").message
    )
    assert only(held(files, policy("require: fla*")), "stub").severity == "error"
    assert "without a body" in only(held(files, policy("require: idle")), "required-missing").message
    assert held(files, policy("require: fla*", "[90]")).ok


def test_require_beats_allow(held):
    allow = "allow: [{kernels: [old, flash], why: x}]"
    assert codes(held({"m/_C.so": library("80 90", K_AND_OLD)}, policy(f"require: old, {allow}")))[0] == (
        "required-missing"
    )
    files = {"m/_C.so": library("80 90", GUARDED)}
    assert held(files, policy(f"strict: true, {allow}")).ok
    assert not held(files, policy(f"require: flash, {allow}")).ok


def test_the_oldest_driver_comes_from_the_matrix(held):
    packed = {"m/k.fatbin": compiled(K, "80", "-fatbin", "--compress-mode=size")}
    assert codes(held(packed, policy("min-driver: 525", "[80]"))) == ["driver-too-old"]


def test_jit_passes_only_on_the_gpus_that_the_matrix_names(held):
    files = {"m/_C.so": library("80 90+ptx")}
    matrix = "sm: [80, 90+ptx]\ngpus: [8.0, 9.0, {gpus: 12.0, jit: true}]"
    assert (verdicts(held(files, matrix))["12.0"], held(files, matrix).ok) == ("jit", True)
    assert codes(held(files, matrix, gpus="10.0")) == ["jit-only"]


def test_serves_leaves_no_gpu_and_no_file_unanswered(held):
    files = {
        "m/old/ops.so": library("80"),
        "m/new/ops.so": library("90"),
        "m/common.so": library("80 90+ptx"),
    }
    matrix = policy("serves: [{files: old/*, gpus: 8.0}, {files: new/*, gpus: 9.0}]")
    assert held(files, matrix).ok
    assert verdicts(held(files, matrix, gpus="12.0", allow_jit=True)) == {"12.0": "partial"}
    assert "kernel-missing" in codes(held({**files, "m/new/ops.so": library("80")}, matrix))
    for gone in (host_library(), b""):
        assert only(held({**files, "m/new/ops.so": gone}, matrix), "gpu-unserved").gpus == (Gpu(90),)
    everything = held({"m/a.so": library("80 90")}, policy("serves: [{files: '*.so', gpus: 8.0}]"))
    assert (verdicts(everything)["9.0"], codes(everything)) == ("none", ["gpu-unserved"])


BY_FILES = "sm: [80, 90]\nmodules: {norm: {files: libnorm.so, sm: [compute_90], when: {cuda: '%s'}}}"
BY_KERNELS = "sm: [80, 90]\nmodules: {norm: {kernels: 'norm_*', sm: [90], when: {cuda: '%s'}}}"
ON, OFF = ">=12.4", ">=13.0"


def test_a_module_is_held_to_its_own_list(held):
    core = {"m/_C.so": library("80 90")}
    result = held({**core, "m/libnorm.so": library("compute_90")}, BY_FILES % ON)
    assert (verdicts(result), codes(result)) == ({"8.0": "native", "9.0": "jit"}, [])
    result = held({**core, "m/libnorm.so": library("80 90")}, BY_FILES % ON)
    assert codes(result) == ["target-missing", "target-extra"]
    assert "of module norm" in result.findings[0].message
    # The module's leave to use PTX is not the rest's.
    result = held({"m/_C.so": library("80 compute_90"), "m/libnorm.so": library("compute_90")}, BY_FILES % ON)
    assert only(result, "jit-only").binary == "m/_C.so"


@pytest.mark.parametrize("name", ["m/libnorm.so", "m.libs/libnorm-1a2b3c4d.so"])
def test_a_module_is_there_when_on_and_gone_when_off(held, name):
    core = {"m/_C.so": library("80 90")}
    assert codes(held(core, BY_FILES % OFF)) == []
    for lacking in (core, {**core, name: host_library()}):
        assert codes(held(lacking, BY_FILES % ON)) == ["module-missing"]
    for leftover in (library("80 90"), host_library()):
        assert only(held({**core, name: leftover}, BY_FILES % OFF), "module-present").binary == name


def test_a_module_inside_a_library(held):
    both = {"m/_C.so": linked(compiled(K, "80 90"), compiled(kernel("norm_fwd"), "90"))}
    result = held(both, BY_KERNELS % ON)
    assert (codes(result), [gpu.kernels for gpu in result.gpus.values()]) == ([], [1, 2])
    assert only(held(both, BY_KERNELS % OFF), "module-present").kernels == ("_Z8norm_fwdPf",)
    assert codes(held({"m/_C.so": library("80 90")}, BY_KERNELS % ON)) == ["module-missing"]
    assert "required-missing" in codes(held(both, BY_KERNELS % ON, require="norm_*"))


def test_a_module_that_shares_a_source_file(held):
    files = {"m/_C.so": library("80 90", GUARDED)}
    matrix = "sm: [80, 90]\ncheck: {strict: true}\nmodules: {part: {kernels: %s, sm: [90]}}"
    assert codes(held(files, matrix % "flash")) == []
    assert "empty on every target" in only(held(files, matrix % "[idle]"), "module-missing").message
    assert "'flush'" in only(held(files, matrix % "[flash, flush]"), "module-missing").message


def test_a_module_without_a_list_follows_the_flags(held):
    files = {"m/_C.so": library("80 90+ptx"), "m/libnorm.so": library("80 90")}
    matrix = "sm: [80, 90]\nmodules: {norm: {files: libnorm.so}}"
    result = held(files, matrix, sm="80 90+ptx", gpus="12.0", allow_jit=True)
    assert only(result, "kernel-missing").binary == only(result, "target-missing").binary == "m/libnorm.so"


def test_a_module_cannot_excuse_the_whole_wheel(held):
    result = held({"m/_C.so": library("90")}, "sm: [80, 90]\nmodules: {all: {files: '*.so', sm: [90]}}")
    assert (verdicts(result)["8.0"], codes(result)) == ("none", ["target-missing", "gpu-unserved"])


def split_wheel(folder, groups, stand_ins=None):
    trees = [
        (parse_targets(targets), make_tree(folder / f"group {targets}", {"m/__init__.py": "", **files}))
        for targets, files in groups.items()
    ]
    merge_groups(trees, folder / "merged", stand_ins=stand_ins or {})
    return pack(folder / "merged", folder, epoch=1_700_000_000)


def two_groups(**changed):
    return {"80": {"m/libk.so": library("80")}, "90": {"m/libk.so": library("90"), **changed}}


def test_a_split_wheel_is_checked_by_its_own_map(tmp_path):
    wheel = split_wheel(tmp_path, two_groups())
    result = check_file(wheel, sm="80 90", gpus="8.0 8.9 9.0")
    assert (codes(result), [gpu.kernels for gpu in result.gpus.values()]) == ([], [1, 1, 1])
    assert verdicts(check_file(wheel)) == {"8.0": "native", "9.0": "native"}
    assert codes(check_file(wheel, matrix=write_matrix(tmp_path, "sm: [80, 90]\nlayout: split"))) == []
    beyond = check_file(wheel, gpus="12.0", allow_jit=True)
    assert (verdicts(beyond), codes(beyond)) == ({"12.0": "none"}, ["gpu-unserved"])
    assert codes(check_file(wheel, sm="80 86 90")) == ["target-missing"]


def test_a_split_wheel_carries_its_stand_ins(tmp_path):
    assert check_file(split_wheel(tmp_path, two_groups(), {Gpu(87): Target(80)}), gpus="8.7").ok


def test_another_groups_copy_does_not_count(tmp_path):
    groups = {"80": {"m/libk.so": library("80 90")}, "90": {"m/libk.so": library("80")}}
    result = check_file(split_wheel(tmp_path, groups))
    assert (verdicts(result)["9.0"], codes(result)) == ("none", ["split-map", "kernel-missing"])


def test_a_group_without_kernels_is_not_saved_by_a_shared_library(tmp_path):
    shared = {"m/libshared.so": library("80 90")}
    groups = {"80": {"m/libk.so": library("80"), **shared}, "90": {"m/libk.so": host_library(), **shared}}
    assert codes(check_file(split_wheel(tmp_path, groups))) == ["split-map"]


def test_a_group_that_lacks_one_library(tmp_path):
    result = check_file(
        split_wheel(tmp_path, two_groups(**{"m/libnorm.so": library("90", kernel("norm_fwd"))}))
    )
    assert "m/libnorm.so" in only(result, "split-map").message
    matrix = "sm: [80, 90]\nlayout: split\nmodules: {norm: {files: libnorm.so, supports: %s}}"
    assert codes(check_file(result.path, matrix=write_matrix(tmp_path, matrix % "[90]"))) == []
    assert "module-missing" in codes(
        check_file(result.path, matrix=write_matrix(tmp_path, matrix % "[80, 90]"))
    )


def test_a_stub_is_found_across_groups(tmp_path):
    groups = {targets: {"m/libk.so": library(targets, GUARDED)} for targets in ("80", "90")}
    finding = only(check_file(split_wheel(tmp_path, groups)), "stub")
    assert (finding.kernels, finding.targets) == (("_Z5flashPf",), (Target(80),))


def test_a_map_whose_group_has_no_files(tmp_path):
    with zipfile.ZipFile(split_wheel(tmp_path, two_groups())) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if ".dist-info" not in name}
    (name,) = (name for name in files if name.endswith(".json"))
    document = json.loads(files[name])
    (copy,) = document["groups"][1]["files"].values()
    del files[copy]
    with pytest.raises(InputError, match="not in the wheel"):
        check_file(make_wheel(tmp_path, files))
    document["groups"][1]["files"] = {}
    result = check_file(make_wheel(tmp_path, {**files, name: json.dumps(document)}))
    assert (verdicts(result)["9.0"], codes(result)) == ("none", ["split-map", "gpu-unserved"])
