"""A wheel whose kernels are all there must load too. The libraries are put together by hand."""

import struct
from dataclasses import replace

import pytest
from binary_samples import cubin, entry, fatbin, ptx, shared_library, windows_module, zipped
from check_samples import codes, make_wheel, only, verdicts, write_matrix
from wheel_trees import TAG, make_tree

from wheelforge import check_file, inspect_file
from wheelforge.binary.byte_range import BLOCK
from wheelforge.binary.formats.layout import DRIVER_EXPORTS
from wheelforge.cuda import parse_targets
from wheelforge.wheel.archive import pack
from wheelforge.wheel.build_map import Build, BuildMap
from wheelforge.wheel.runtime.formats import SPLIT_FILE

CODE = fatbin(entry(cubin()))
MODULE = "m/_C.cpython-312-x86_64-linux-gnu.so"
MACH_O = struct.pack("<IIII", 0xFEEDFACF, 0x1000007, 3, 8) + bytes(64)


def library(**traits):
    return shared_library(CODE, **traits)


@pytest.fixture
def check(tmp_path):
    def check(files, tag=TAG, **asked):
        return check_file(make_wheel(tmp_path, files, tag=tag), **asked)

    return check


def severities(result):
    return [(finding.code, finding.severity) for finding in result.findings]


@pytest.mark.parametrize(
    ("function", "driver"),
    [
        ("cuGreenCtxDestroy", 550),
        ("cuCtxCreate_v4", 555),
        ("cuMemcpyBatchAsync_ptsz", 570),
        ("cuMemcpyBatchAsync_v2_ptsz", 580),
    ],
)
@pytest.mark.parametrize("with_kernels", [True, False])
def test_a_driver_function_raises_the_oldest_driver(check, function, driver, with_kernels):
    caller = shared_library(CODE if with_kernels else b"", imports=[function], needed=["libcuda.so.1"])
    files = {"m/_C.so": library(), "m/libcalls.so": caller}
    assert (check(files).ok, check(files).driver) == (True, driver)
    assert check(files, driver=driver).ok
    finding = only(check(files, driver=525), "driver-too-old")
    assert (finding.severity, finding.binary) == ("error", "m/libcalls.so")
    assert function in finding.message
    assert f"needs driver {driver}" in finding.message


def test_a_missing_driver_function_stops_the_kernels(check, tmp_path):
    files = {"m/_C.so": library(imports=["cuGreenCtxDestroy"])}
    assert verdicts(check(files, driver=525)) == {"8.0": "none"}
    assert not check(files, sm=80, driver=525).ok
    matrix = write_matrix(tmp_path, "sm: [80]\ncheck: {min-driver: 525}")
    assert codes(check(files, matrix=matrix)) == ["driver-too-old"]


@pytest.mark.parametrize(
    "files",
    [
        {"m/_C.so": library(weak=["cuGreenCtxDestroy"])},
        {"m/_C.so": library(data=b"cuGreenCtxDestroy\0")},
        {"m/_C.so": library(imports=["cuCtxCreate_v2", "cuLaunchKernel_ptsz", "cublasCreate_v2"])},
        {
            "m/_C.so": library(imports=["cuGreenCtxDestroy"]),
            "m/libshim.so": shared_library(exports=["cuGreenCtxDestroy"]),
        },
    ],
    ids=["weak", "looked up", "old", "wrapped"],
)
def test_driver_functions_that_need_no_newer_driver(check, files):
    result = check(files, driver=525)
    assert (codes(result), result.driver) == ([], 525)


@pytest.mark.parametrize(
    ("traits", "is_copy"),
    [
        ({"imports": ["dlopen"]}, False),
        ({"imports": ["dlopen"], "data": b"libnvidia-nvvm.so.4\0"}, True),
        ({"imports": ["dlopen"], "needed": ["libnvidia-fatbinaryloader.so.418"]}, True),
        ({}, True),
    ],
)
def test_a_shim_need_not_spell_the_drivers_name(check, traits, is_copy):
    other = shared_library(exports=[name.decode() for name in DRIVER_EXPORTS], **traits)
    assert codes(check({"m/_C.so": library(), "m/libother.so": other})) == ["driver-bundled"] * is_copy


@pytest.mark.parametrize(
    ("tag", "traits", "source", "severity"),
    [
        ("cp312-abi3", {}, "load_library(*here.glob('_*.so'))", "warning"),
        ("cp312-abi3", {}, "load_library(finder.find_spec('_C').origin)", "error"),
        ("cp312-abi3", {"imports": ["PyList_New"]}, "", "error"),
        ("cp312-abi3", {"exports": ["PyInit__C"]}, "", "error"),
        ("cp311-abi3", {}, "", "error"),
        ("cp313-cp313", {}, "", "error"),
    ],
)
def test_a_library_that_only_bears_the_name_of_a_python(check, tag, traits, source, severity):
    result = check({MODULE: library(**traits), "m/__init__.py": source}, f"{tag}-linux_x86_64")
    assert only(result, "python-tag").severity == severity


def test_a_driver_function_on_windows(check):
    files = {"m/_C.pyd": windows_module(CODE, "nvcuda.dll", ["cuGreenCtxDestroy"], ["PyInit__C"])}
    assert codes(check(files, "cp312-cp312-win_amd64", driver=550)) == []
    assert codes(check(files, "cp312-cp312-win_amd64", driver=525)) == ["driver-too-old"]


@pytest.mark.parametrize(
    ("platform", "file", "version", "severity"),
    [
        ("manylinux_2_28", "libc.so.6", "GLIBC_2.28", None),
        ("manylinux_2_28", "libc.so.6", "GLIBC_2.3.4", None),
        ("manylinux_2_28", "libm.so.6", "GLIBC_2.29", "error"),
        ("manylinux_2_28", "libc.so.6", "GLIBC_ABI_DT_RELR", "error"),
        ("manylinux_2_28", "libstdc++.so.6", "GLIBCXX_3.4.24", None),
        ("manylinux_2_28", "libstdc++.so.6", "GLIBCXX_3.4.29", "error"),
        ("manylinux_2_28", "libstdc++.so.6", "CXXABI_1.3.13", "error"),
        ("manylinux_2_28", "libstdc++-1a2b3c4d.so.6", "GLIBCXX_3.4.29", None),
        ("manylinux_2_34", "libstdc++.so.6", "GLIBCXX_3.4.29", None),
        ("manylinux_2_34", "libc.so.6", "GLIBC_2.38", "error"),
        ("manylinux1", "libc.so.6", "GLIBC_2.17", "warning"),
        ("manylinux2014", "libstdc++.so.6", "GLIBCXX_3.4.22", "warning"),
        ("manylinux1", "libc.so.6", "GLIBC_2.34", "error"),
        ("linux", "libc.so.6", "GLIBC_2.38", None),
    ],
)
def test_symbol_versions_against_the_tag(check, platform, file, version, severity):
    versions = [("libc.so.6", "GLIBC_2.2.5"), (file, version)]
    result = check({"m/_C.so": library(versions=versions)}, f"cp312-cp312-{platform}_x86_64")
    assert severities(result) == ([("symbol-version", severity)] if severity else [])
    assert all(version in finding.message for finding in result.findings)


def test_a_tag_that_is_merely_too_old_is_one_warning(check):
    newer = library(versions=[("libc.so.6", "GLIBC_2.17")])
    result = check({"m/a.so": newer, "m/b.so": newer}, "py3-none-manylinux1_x86_64")
    assert "it and 1 more need GLIBC_2.17" in only(result, "symbol-version").message


def test_the_oldest_of_several_tags_counts(check):
    files = {"m/_C.so": library(versions=[("libc.so.6", "GLIBC_2.34")])}
    result = check(files, "cp312-cp312-manylinux_2_34_x86_64.manylinux_2_28_x86_64")
    assert only(result, "symbol-version").severity == "error"


@pytest.mark.parametrize(
    ("needs", "is_linked", "severity"),
    [("libm.so.6", False, "error"), ("libsycl.so.8", False, "warning"), ("libsycl.so.8", True, "error")],
)
def test_a_plugin_for_other_software_may_need_a_newer_system(check, needs, is_linked, severity):
    files = {
        "m/_C.so": library(needed=["libother.so"] if is_linked else []),
        "m/libother.so": shared_library(needed=[needs], versions=[("libc.so.6", "GLIBC_2.34")]),
    }
    assert severities(check(files)) == [("symbol-version", severity)]


@pytest.mark.parametrize(
    ("files", "platform"),
    [
        ({"m/_C.so": library()}, "macosx_11_0_x86_64"),
        ({"m/_C.so": library(needed=["libc.so.6"])}, "musllinux_1_2_x86_64"),
        ({"m/_C.so": library(needed=["libc.musl-x86_64.so.1"])}, "manylinux_2_28_x86_64"),
        ({"m/k.cubin": cubin(), "m/libhost.so": shared_library()}, "macosx_11_0_x86_64"),
        ({"m/k.cubin": cubin(), "m/libhost.so": shared_library()}, "win_amd64"),
        ({"m/k.cubin": cubin(), "m/libhost.dylib": MACH_O}, "manylinux_2_28_x86_64"),
        ({"m/_C.so": library(), "m/_D.cpython-312-darwin.so": MACH_O}, "manylinux_2_28_x86_64"),
        ({"m/_C.so": library(), "m/_D.so": MACH_O}, "manylinux_2_28_x86_64"),
        (
            {"m/_C.so": library(), "m/_D.pyd": windows_module(CODE, "a.dll", [], ["PyInit__D"])},
            "linux_x86_64",
        ),
    ],
)
def test_a_library_for_another_system(check, files, platform):
    assert severities(check(files, f"cp312-cp312-{platform}")) == [("platform-tag", "error")]


def test_libraries_for_other_systems_as_data(check):
    files = {"m/_C.so": library(), "m/attach.dylib": MACH_O, "m/arm/libhost.so": shared_library(machine=183)}
    assert codes(check(files)) == []
    musl = {"m/_C.so": library(needed=["libc.musl-x86_64.so.1"])}
    assert codes(check(musl, "cp312-cp312-musllinux_1_2_x86_64")) == []


@pytest.mark.parametrize(
    ("stack", "machine", "platform", "severity"),
    [
        (7, 62, "manylinux_2_28_x86_64", "warning"),
        (None, 62, "manylinux_2_28_x86_64", "warning"),
        (7, 62, "manylinux_2_41_x86_64", "error"),
        (7, 183, "manylinux_2_28_aarch64", "warning"),
        (None, 183, "manylinux_2_28_aarch64", None),
    ],
)
def test_an_executable_stack(check, stack, machine, platform, severity):
    result = check({"m/_C.so": library(stack=stack, machine=machine)}, f"cp312-cp312-{platform}")
    assert severities(result) == ([("executable-stack", severity)] if severity else [])


@pytest.mark.parametrize(
    ("name", "requirement", "is_supplied"),
    [
        ("libnvrtc.so.12", "numpy", False),
        ("libnvrtc.so.12", "nvidia-cuda-nvrtc-cu11", False),
        ("libnvrtc.so.12", "nvidia-cuda-runtime-cu12", False),
        ("libnvrtc.so.12", "cuda-toolkit[cublas]==12.*", False),
        ("libnvrtc.so.12", "nvidia-cuda-nvrtc-cu12>=12.1", True),
        ("libnvrtc.so.12", "NVIDIA_cuda.nvrtc_cu12; extra == 'jit'", True),
        ("libnvrtc.so.12", "cuda-toolkit[cublas, nvrtc]==12.*", True),
        ("libnvrtc.so.12", "torch==2.8.*", True),
        ("libnvrtc.so.13", "nvidia-cuda-nvrtc", True),
        ("libcublasLt.so.12", "nvidia-cublas-cu12", True),
        ("libcudnn_ops.so.9", "nvidia-cudnn-cu12", True),
        ("libcutensor.so.2", "cutensor-cu12", True),
        ("libcutensor.so.2", "torch", False),
        ("libnccl.so", "numpy", False),
        ("libcuda.so.1", "numpy", True),
    ],
)
def test_a_library_that_is_opened_by_name(tmp_path, name, requirement, is_supplied):
    files = {"m/_C.so": library(imports=["dlopen"], data=f"\0{name}\0".encode())}
    tree = make_tree(tmp_path / "tree", files, headers=f"Requires-Dist: {requirement}\n")
    result = check_file(pack(tree, tmp_path, epoch=1_700_000_000))
    assert severities(result) == ([] if is_supplied else [("library-missing", "warning")])
    assert all(name in finding.message for finding in result.findings)


def test_a_name_that_is_carried_linked_or_never_opened(check):
    name = b"libnvrtc.so.12\0"
    opener = library(imports=["dlopen"], data=name)
    assert codes(check({"m/_C.so": opener, "m/libnvrtc.so.12": shared_library()})) == []
    assert codes(check({"m/_C.so": library(imports=["dlopen"], needed=["libnvrtc.so.12"])})) == []
    assert codes(check({"m/_C.so": library(data=name)})) == []


@pytest.mark.parametrize("before_edge", [0, 1, 3, 6, 9, 10, 40])
def test_names_and_cubins_on_the_edge_of_a_block(check, before_edge):
    start = library(imports=["dlopen"], data=b"here").index(b"here")
    filler = bytes(BLOCK - start - before_edge)
    named = library(imports=["dlopen"], data=filler + b"libnvrtc.so.12\0")
    assert codes(check({"m/_C.so": named})) == ["library-missing"]
    hidden = library(imports=["dlopen"], data=filler + cubin(["bare"], 90))
    assert only(check({"m/_C.so": hidden}, gpus="8.0"), "kernel-missing").kernels == ("bare",)


def test_bare_cubins_are_read(check, tmp_path):
    wheel = make_wheel(tmp_path, {"m/_C.so": library(data=b"abc" + cubin(["bare"], 90))})
    assert {target: cost.kernels for target, cost in inspect_file(wheel)["m/_C.so"].items()} == {
        "sm_80": 1,
        "sm_90": 1,
    }
    assert verdicts(check_file(wheel, gpus="8.0")) == {"8.0": "partial"}
    assert not check_file(wheel, sm=80).ok


def test_bare_cubins_of_one_kernel_are_alternatives(check):
    data = b"".join(cubin([name], sm) for sm in (80, 90) for name in ("a", "b"))
    result = check({"m/_C.so": shared_library(data=data)}, gpus="8.0, 9.0")
    assert (codes(result), verdicts(result)) == ([], {"8.0": "native", "9.0": "native"})
    lagging = check({"m/_C.so": shared_library(data=data + cubin(["c"], 80))}, gpus="9.0")
    assert only(lagging, "kernel-missing").kernels == ("c",)


def test_bare_cubins_may_be_cut_differently_for_each_target(check):
    cubins = [cubin(["a", "b"], 90), cubin(["a"], 80), cubin(["a"], 80), cubin(["b"], 80), cubin(["a"], 86)]
    assert codes(check({"m/_C.so": shared_library(data=b"".join(cubins))}, gpus="8.6, 9.0")) == []


def test_a_bare_cubin_that_cannot_be_read_is_no_pass(check):
    newer = bytearray(cubin(["bare"]))
    newer[8] = 99  # Its ABI version.
    assert severities(check({"m/_C.so": library(data=bytes(newer))})) == [("undecoded", "error")]
    blank_header = cubin()[:24] + bytes(40)
    assert codes(check({"m/_C.so": library(data=blank_header)})) == []


def kernel_text(name, body):
    return f".visible .entry {name}(.param .u64 p)\n{{\n{body}\nst.global.u32 [%rd1], 1;\nret;\n}}\n"


def array(name, size):
    return f".shared .align 4 .b8 {name}[{size}];\n"


def uses(name):
    return f"mov.u32 %r1, {name};\n"


HELPER = f".func (.param .b32 r) helper(.param .b32 x)\n{{\n{array('h', 32768)}{uses('h')}ret;\n}}\n"
CALL = "call.uni (r), helper, (x);"
TWO_ARRAYS = array("s", 32768) + array("t", 32768)


@pytest.mark.parametrize(
    ("text", "compiles"),
    [
        (kernel_text("k", array("s", 65536) + uses("s")), False),
        (kernel_text("k", array("s", 49152) + uses("s")), True),
        (kernel_text("k", ".shared .v4 .f32 s[64][64];" + uses("s")), False),
        (kernel_text("k", array("s", 32768) + array("t", 32768) + uses("s") + uses("t")), False),
        (array("s", 65536) + kernel_text("k", uses("s")), False),
        (array("s", 65536) + kernel_text("k", ""), True),
        (HELPER + kernel_text("k", array("s", 32768) + uses("s") + CALL), False),
        (HELPER + kernel_text("k", array("s", 32768) + uses("s")), True),
        ("".join(kernel_text(name, array("s", 32768) + uses("s")) for name in "ab"), True),
        (".extern .shared .align 16 .b8 s[];\n" + kernel_text("k", uses("s")), True),
        (kernel_text("k", "// " + array("s", 65536) + uses("s")), True),
        (TWO_ARRAYS + kernel_text("a", uses("s")) + kernel_text("b", uses("t")), True),
        (TWO_ARRAYS + kernel_text("a", uses("s")) + kernel_text("b", uses("s") + uses("t")), False),
        (TWO_ARRAYS + kernel_text("a", uses("s") + CALL) + kernel_text("b", "") + HELPER, False),
    ],
    ids=range(14),
)
def test_static_shared_memory_in_ptx(check, text, compiles):
    result = check({"m/_C.so": shared_library(fatbin(entry(ptx(text), kind=1)))}, gpus="9.0", allow_jit=True)
    assert (verdicts(result), result.ok) == ({"9.0": "jit" if compiles else "none"}, compiles)
    assert all("65,536 bytes of static shared memory" in finding.message for finding in result.findings)


def test_large_shared_memory_where_it_does_no_harm(check):
    text = ptx(kernel_text("k", array("s", 65536) + uses("s")))
    beside_machine_code = shared_library(fatbin(entry(cubin()), entry(text, kind=1)))
    assert check({"m/_C.so": beside_machine_code}, gpus="8.0").ok
    assert check({"m/k.ptx": text.replace(b"sm_80", b"sm_90a")}, gpus="9.0", allow_jit=True).ok


@pytest.mark.parametrize("path", [MODULE, "m/_C.so", "m/_C.abi3.so", "my_lib-1.0.data/platlib/m/_C.so"])
def test_a_module_under_another_name(check, path):
    finding = only(check({path: library(exports=["PyInit_other"])}), "module-init")
    assert (finding.severity, finding.binary) == ("error", path)
    assert "m._C needs PyInit__C, but this file defines PyInit_other" in finding.message


def test_a_module_under_another_name_on_windows(check):
    files = {"m/_C.pyd": windows_module(CODE, "python312.dll", [], ["PyInit_other"])}
    assert codes(check(files, "cp312-cp312-win_amd64")) == ["module-init"]


@pytest.mark.parametrize(
    ("exports", "source", "fails"),
    [
        ([], "from . import _C", True),
        ([], "from m._C import f", True),
        ([], "import m._C as c", True),
        ([], "from . import (\n    other,\n    _C,\n)", True),
        ([], "from torch import _C", False),
        ([], "try:\n    from . import _C\nexcept ImportError:\n    pass", False),
        ([], "torch.ops.load_library(here / '_C.so')", False),
        (["PyInit_other"], "torch.ops.load_library(here / '_C.so')", False),
        (["PyInit_other"], "ctypes.CDLL(next(here.glob('_C*.so')))", False),
        (["PyInit_other"], "ctypes.CDLL('libcuda.so.1')", True),
        (["PyInit_other"], "ctypes.CDLL('libcuda.so.1')\ndef f():\n    from . import _C", True),
        (["PyInit_other"], "spec_from_file_location('other', newest_build())", False),
        (["PyInit_other"], "spec_from_file_location('another', newest_build())", True),
        (["PyInit_other"], "spec_from_file_location('other', newest_build())\nfrom . import _C", True),
        (["PyInit_other"], "print _C", True),
        (["PyInit_a", "PyInit_b"], "", False),
        (["PyInit_a", "PyInit_b"], "from . import _C", True),
        (["PyInit_a", "PyInit__C"], "from . import _C", False),
        (["PyModExport__C"], "from . import _C", False),
    ],
)
def test_the_wheels_own_code_tells_how_a_library_is_loaded(check, exports, source, fails):
    result = check({MODULE: library(exports=exports), "m/__init__.py": source})
    assert codes(result) == (["module-init"] if fails else [])


@pytest.mark.parametrize(
    "files",
    [
        {"m/__init__.so": library(exports=["PyInit_m"])},
        {"m/spät.so": library(exports=["PyInitU_spt_rla"])},
        {"m/libcore.so": library(exports=["PyInit__C"])},
        {"m.libs/core.so": library(exports=["PyInit__C"])},
        {"m/core.so": library(exports=["PyInit__C"]), MODULE: shared_library(needed=["core.so"])},
        {"m/data.zip": zipped({"_C.so": library(exports=["PyInit_other"])})},
    ],
    ids=["package", "not ascii", "library", "bundled", "linked", "packed"],
)
def test_init_functions_that_are_in_order(check, files):
    assert codes(check(files)) == []


def split_wheel(**copies):
    """As `wheelforge build` lays it out: a placeholder under the module's name, and a copy for each group."""
    files = {MODULE: "A placeholder.", "m/__init__.py": "from . import _C"}
    groups = []
    for name, copy in copies.items():
        files[f"{MODULE}.{name}"] = copy
        members = {MODULE: f"{MODULE}.{name}"}
        groups.append(replace(Build.group(parse_targets(name), {}), files=members))
    files |= {"_wheelforge_m/__init__.py": "", "_wheelforge_m/driver.py": ""}
    return files | {f"_wheelforge_m/{SPLIT_FILE}": BuildMap("m", tuple(groups)).to_json()}


def test_each_copy_in_a_split_wheel_is_judged_as_the_module(check):
    hopper = fatbin(entry(cubin(sm=90), sm=90))
    sm80 = library(exports=["PyInit__C"])
    sm90 = shared_library(hopper, exports=["PyInit__C"], imports=["cuGreenCtxDestroy"])
    assert codes(check(split_wheel(sm80=sm80, sm90=sm90))) == []
    assert codes(check(split_wheel(sm80=sm80, sm90=sm90), gpus="8.0", driver=525)) == []
    assert codes(check(split_wheel(sm80=sm80, sm90=sm90), gpus="9.0", driver=525)) == ["driver-too-old"]
    misnamed = shared_library(hopper, exports=["PyInit_other"])
    assert only(check(split_wheel(sm80=sm80, sm90=misnamed)), "module-init").binary == f"{MODULE}.sm90"


@pytest.mark.parametrize(
    ("python", "traits", "named"),
    [
        ("cp39", {"imports": ["PyLong_FromLong", "_Py_NoneStruct", "_Py_Dealloc"]}, None),
        ("cp39", {"imports": ["_PyType_Lookup", "PyCode_NewEmpty"]}, "PyCode_NewEmpty, _PyType_Lookup"),
        ("cp39", {"imports": ["PyObject_GetBuffer"]}, "PyObject_GetBuffer (3.11)"),
        ("cp311", {"imports": ["PyObject_GetBuffer"]}, None),
        ("cp39", {"weak": ["PyObject_GetBuffer"], "exports": ["PyOwn_Helper"]}, None),
        ("cp39", {"needed": ["libpython3.9.so.1.0"]}, "libpython3.9.so.1.0"),
    ],
)
def test_an_abi3_wheel_keeps_to_the_limited_api(check, python, traits, named):
    files = {"m/_C.abi3.so": library(**traits)}
    result = check(files, f"{python}-abi3-manylinux_2_28_x86_64")
    assert severities(result) == ([("abi3", "error")] if named else [])
    assert all(named in finding.message for finding in result.findings)
    assert codes(check(files)) == []


def test_abi3_on_windows(check):
    def module(library, symbol):
        return {"m/_C.pyd": windows_module(CODE, library, [symbol], ["PyInit__C"])}

    tag = "cp39-abi3-win_amd64"
    assert codes(check(module("python3.dll", "PyLong_FromLong"), tag)) == []
    assert codes(check(module("python3.dll", "PyObject_GetBuffer"), tag)) == ["abi3"]
    assert codes(check(module("python39.dll", "PyLong_FromLong"), tag)) == ["abi3"]


@pytest.mark.parametrize(("pythons", "fits"), [("<3.15,>=3.11", True), (">=3.10.2", False), ("junk", False)])
def test_requires_python_may_shut_out_the_python_of_an_abi3_tag(tmp_path, pythons, fits):
    files = {"m/_C.abi3.so": library(imports=["PyObject_GetBuffer"])}
    tags = ("cp38-abi3-manylinux_2_28_x86_64",)
    tree = make_tree(tmp_path / "tree", files, headers=f"Requires-Python: {pythons}\n", tags=tags)
    assert codes(check_file(pack(tree, tmp_path, epoch=1_700_000_000))) == ([] if fits else ["abi3"])
