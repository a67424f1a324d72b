"""Files of which "every kernel is there" is true only because something was not looked at."""

import pytest
from check_samples import (
    K_AND_OLD,
    K,
    codes,
    compiled,
    host_library,
    kernel,
    library,
    linked,
    make_wheel,
    only,
    verdicts,
)
from toolkit import prefix

from wheelforge import InputError, check_file
from wheelforge.binary.readers import cuobjdump
from wheelforge.check import judge
from wheelforge.plan.question import Question
from wheelforge.toolchain.cuobjdump import find_cuobjdump

pytestmark = pytest.mark.toolchain

QUESTIONS = [{}, {"sm": 80}, {"gpus": 8.0, "allow_jit": True}]
LINK = ("-shared", "-cudart=shared")


def loose(folder, data):
    path = folder / "libk.so"
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("asked", QUESTIONS)
@pytest.mark.parametrize(
    "name",
    ["m.libs/libcublas-1a2b3c4d.so.12.9.1", "m.libs/libnvjpeg.8dd2b5e6.so.12", "m/lib/libcudnn_ops.so.9"],
)
def test_nvidias_library_does_not_stand_in(tmp_path, name, asked):
    result = check_file(make_wheel(tmp_path, {"m/_C.so": host_library(), name: library("80")}), **asked)
    assert (only(result, "no-kernels").severity, result.vendored) == ("error", (name,))
    assert set(verdicts(result).values()) <= {"none"}


def test_nvidias_library_is_judged_by_gpu_only(tmp_path):
    bundled = "m.libs/libcurand-1a2b3c4d.so.10"
    wheel = make_wheel(tmp_path, {"m/_C.so": library("80 90"), bundled: library("80", kernel("old"))})
    assert check_file(wheel, sm="80 90").ok
    result = check_file(wheel)
    assert verdicts(result) == {"8.0": "native", "9.0": "partial"}
    assert only(result, "kernel-missing").binary == bundled
    assert codes(check_file(wheel, gpus=8.0, require="old")) == ["required-missing"]
    wider = make_wheel(tmp_path, {"m/_C.so": library("80"), bundled: library("80 90")})
    assert verdicts(check_file(wider)) == {"8.0": "native"}
    assert verdicts(check_file(wider, gpus=9.0)) == {"9.0": "none"}


@pytest.mark.parametrize(
    ("name", "soname"),
    [
        ("m.libs/libmine-1a2b3c4d.so.1", None),
        ("m.libs/libcublas_ops-1a2b3c4d.so.12", None),
        ("m/libcurand.so", None),
        ("m/libnccl_plugin.so.2", None),
        ("nvidia/libmine.so.1", None),
        ("m/libcufft.so.11", "libmyfft.so.1"),
    ],
)
def test_a_projects_library_counts_whatever_it_is_called(tmp_path, name, soname):
    lagging = linked(compiled(K, "80"), flags=(f"-Wl,-soname,{soname}",) if soname else ())
    result = check_file(make_wheel(tmp_path, {"m/_C.so": library("80 90"), name: lagging}), sm="80 90")
    assert only(result, "target-missing").binary == name


def test_the_linkers_empty_image_names_no_gpu(tmp_path):
    nothing = compiled("__device__ int counter;\nint f() { return 1; }", "80", *LINK)
    for asked in QUESTIONS:
        assert "empty one" in only(check_file(loose(tmp_path, nothing), **asked), "no-kernels").message
    beside = loose(tmp_path, linked(compiled(K, "80"), compiled("__device__ int counter;", "")))
    assert (verdicts(check_file(beside)), check_file(beside).ok) == ({"8.0": "native"}, True)
    assert not check_file(beside, sm=52).ok


def test_the_kernel_that_comes_with_cub_is_not_the_projects(tmp_path):
    result = check_file(loose(tmp_path, compiled("#include <cub/util_device.cuh>", "80", "-fatbin")))
    assert "cub::EmptyKernel" in only(result, "no-kernels").message


def test_a_namesake_in_another_fatbin_does_not_count(tmp_path):
    source = "static " + K + "void %s(float *x) { k<<<1, 1>>>(x); }"
    path = loose(tmp_path, linked(compiled(source % "a", "80 90"), compiled(source % "b", "80")))
    result = check_file(path, sm="80 90", gpus="9.0")
    assert (verdicts(result), codes(result)) == ({"9.0": "partial"}, ["target-missing", "kernel-missing"])
    assert "exists in full only for sm_80\n" in only(result, "kernel-missing").message


def test_ptx_is_no_fallback_for_one_kernel(tmp_path):
    path = loose(tmp_path, compiled(K_AND_OLD, "compute_80 90", "-fatbin"))
    result = check_file(path, allow_jit=True)
    assert (verdicts(result), only(result, "kernel-missing").kernels) == ({"9.0": "partial"}, ("_Z3oldPf",))


def test_ptx_alone_is_not_passed_unasked(tmp_path):
    result = check_file(loose(tmp_path, compiled(K_AND_OLD, "compute_80", "-fatbin")))
    assert (verdicts(result), result.ok) == ({"8.0": "jit"}, False)


@pytest.mark.parametrize("asked", QUESTIONS)
def test_lto_code_alone_proves_nothing(tmp_path, asked):
    lto = compiled(kernel("late"), "", "-fatbin", "-rdc=true", "-gencode=arch=compute_80,code=lto_80")
    for files_ in ({"m/late.fatbin": lto}, {"m/late.fatbin": lto, "m/_C.so": library("80")}):
        result = check_file(make_wheel(tmp_path, files_), **asked)
        assert (codes(result), result.ok) == (["undecoded"], False)
        assert set(verdicts(result).values()) <= {"unknown"}


def test_lto_code_beside_machine_code(tmp_path):
    path = loose(tmp_path, compiled(K, "80", "-fatbin", "-rdc=true", "-gencode=arch=compute_90,code=lto_90"))
    result = check_file(path, gpus="8.0")
    assert (verdicts(result), only(result, "undecoded").severity) == ({"8.0": "native"}, "warning")
    result = check_file(path, gpus="9.0", allow_jit=True)
    assert (verdicts(result), result.ok) == ({"9.0": "unknown"}, False)
    assert not check_file(path, sm=90).ok


def test_a_library_linked_with_lto_is_judged_as_it_came_out(tmp_path):
    path = loose(tmp_path, compiled(K, "", *LINK, "-rdc=true", "-dlto", "-arch=sm_80"))
    assert check_file(path, sm=80, gpus=8.0).ok


def test_lto_in_place_of_ptx_is_named_as_the_cause(tmp_path):
    path = loose(tmp_path, compiled(K, "80", *LINK, "-rdc=true", "-gencode=arch=compute_80,code=lto_80"))
    assert "LTO-IR in place of PTX" in only(check_file(path, sm="80+ptx"), "target-missing").message


def test_relocatable_code_keeps_its_ptx_with_the_objects(tmp_path):
    source = K + "__global__ void parent(float *x) { k<<<1, 1>>>(x); }"
    path = loose(tmp_path, compiled(source, "90+ptx", *LINK, "-rdc=true"))
    result = check_file(path, sm="90+ptx", gpus="9.0 12.0", allow_jit=True)
    assert (verdicts(result), codes(result)) == ({"9.0": "native", "12.0": "jit"}, [])
    assert result.gpus["9.0"].kernels == 2
    # NVIDIA's device runtime lies in there for every GPU, and serves none of them on the project's behalf.
    assert list(check_file(path).gpus) == ["9.0"]
    assert verdicts(check_file(path, gpus=8.0)) == {"8.0": "none"}


@pytest.mark.parametrize("asked", QUESTIONS)
def test_a_damaged_image_may_hold_anything(tmp_path, asked):
    data = bytearray(compiled(K, "80 90", "-fatbin"))
    start = data.rindex(b"\x7fELF")
    data[start : start + 64] = bytes(64)
    result = check_file(loose(tmp_path, data), **asked)
    assert (only(result, "undecoded").severity, result.ok) == ("error", False)
    assert set(verdicts(result).values()) <= {"unknown"}


@pytest.mark.parametrize("asked", QUESTIONS)
def test_a_truncated_library_beside_a_sound_one(tmp_path, asked):
    wheel = make_wheel(tmp_path, {"m/a.so": library("80"), "m/b.so": library("80")[:3000]})
    result = check_file(wheel, **asked)
    assert (only(result, "unreadable").binary, result.ok) == ("m/b.so", False)
    assert set(verdicts(result).values()) <= {"unknown"}


def test_drivers_for_machine_code_compression_and_the_runtime(tmp_path):
    assert check_file(loose(tmp_path, library("80"))).driver == 525
    packed = loose(tmp_path, compiled(K, "80", "-fatbin", "--compress-mode=size"))
    assert "zstd" in only(check_file(packed, driver=535), "driver-too-old").message
    assert check_file(packed, driver=550).ok
    newer = loose(tmp_path, library("80", cuda="13.0"))
    assert (check_file(newer, driver=575).ok, check_file(newer, driver=580).ok) == (False, True)
    runtime = linked(compiled(K, "80"), flags=("-Wl,--no-as-needed", prefix("13.0") / "lib/libcudart.so.13"))
    assert (
        "runtime of CUDA 13"
        in only(check_file(loose(tmp_path, runtime), driver=575), "driver-too-old").message
    )


def test_both_readers_must_agree(tmp_path, monkeypatch):
    wheel, program = make_wheel(tmp_path, {"m/_C.so": library("80 90")}), find_cuobjdump(None)
    for reader in ("both", "cuobjdump"):
        result = judge.check_file(wheel, Question(), reader=reader, cuobjdump=program)
        assert (codes(result), list(result.gpus)) == ([], ["8.0", "9.0"])
    # The readers agree on all that can be compiled, so cuobjdump is shown another wheel.
    other, read = make_wheel(tmp_path, {"m/_C.so": library("80 90a")}), cuobjdump.read_inventory
    monkeypatch.setattr(cuobjdump, "read_inventory", lambda path, program: read(other, program))
    result = judge.check_file(wheel, Question(), reader="both", cuobjdump=program)
    assert (codes(result), result.ok) == (["readers-disagree"], False)


@pytest.mark.parametrize("asked", [{"sm": []}, {"sm": ""}, {"gpus": []}, {"gpus": " , "}])
def test_an_empty_list_is_not_an_easier_question(tmp_path, asked):
    with pytest.raises(InputError, match="is given"):
        check_file(loose(tmp_path, library("80")), **asked)


def test_relocatable_code_without_a_device_link(tmp_path):
    result = check_file(loose(tmp_path, linked(compiled(K, "80", "-c", "-rdc=true"))))
    assert (codes(result), verdicts(result)) == (["device-link"], {"8.0": "none"})
    assert "__cudaRegisterLinkedBinary_" in result.findings[0].message
