"""Both readers, on what the real compilers write."""

import struct
from dataclasses import replace

import binary_samples as samples
import pytest
from binary_samples import HOLLOW, KERNELS, NEWEST, REPORTING, compiled, faults, host_tool, images

from wheelforge.binary.readers import cuobjdump, native
from wheelforge.binary.readers.cuobjdump import disagreements
from wheelforge.cuda import Toolkit
from wheelforge.support.errors import InputError

pytestmark = pytest.mark.toolchain

TWO = "sm_80 compute_80"


def read(path, cuda="12.9"):
    """The own reader's inventory, once cuobjdump has agreed with it."""
    own, dumped = native.read_inventory(path), cuobjdump.read_inventory(path, samples.cuobjdump(cuda))
    assert disagreements(own, dumped) == ()
    assert [image.kernels for image in images(dumped)] == [image.kernels for image in images(own)]
    return own


def kernels_by_target(inventory):
    assert faults(inventory) == []
    return {str(image.target): image.kernels for image in images(inventory) if image.kernels}


def all_kernels_for(targets):
    return dict.fromkeys(targets.split(), KERNELS)


@pytest.fixture
def shared():
    return compiled("12.9", TWO, "-shared", "-Xlinker=-soname,libk.so.1")


@pytest.mark.parametrize(
    ("cuda", "targets"),
    [
        ("12.9", "sm_52 sm_61 sm_70 sm_86 sm_90 sm_90a sm_100f sm_120a compute_52 compute_90a compute_100f"),
        ("13.0", "sm_75 sm_89 sm_90a sm_100 sm_103a sm_110 sm_120f compute_120"),
    ],
)
def test_targets_kernels_and_stubs(cuda, targets):
    inventory = read(compiled(cuda, targets, "-fatbin"), cuda)
    assert kernels_by_target(inventory) == all_kernels_for(targets)
    for image in images(inventory):
        assert (image.hollow, set(image.reporting)) == (HOLLOW, REPORTING), image.target
        if image.kind == "sass":
            assert image.toolkit == Toolkit.parse(cuda)
        else:
            assert image.ptx_isa == Toolkit.parse(cuda).release.ptx_isa


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("none", None), ("speed", "lz4"), ("default", "zstd"), ("balance", "zstd"), ("size", "zstd")],
)
def test_compression_modes(mode, expected):
    options = ["-Xfatbin=-compress-all"] if expected else []
    inventory = read(compiled("13.0", TWO, "-fatbin", f"--compress-mode={mode}", *options), "13.0")
    assert kernels_by_target(inventory) == all_kernels_for(TWO)
    assert {image.compression for image in images(inventory)} == {expected}


@pytest.mark.parametrize(
    ("cuda", "target"),
    [("12.9", t) for t in ("sm_90a", "sm_100f", "sm_120a")]
    + [("13.0", t) for t in ("sm_90", "sm_90a", "sm_120f")],
)
def test_a_loose_cubin_keeps_its_suffix(cuda, target):
    assert kernels_by_target(read(compiled(cuda, target, "-cubin"), cuda)) == all_kernels_for(target)


@pytest.mark.parametrize("options", [(), ("-lineinfo", "--source-in-ptx")])
def test_loose_ptx(options):
    inventory = read(compiled("12.9", "compute_90a", "-ptx", *options))
    assert kernels_by_target(inventory) == all_kernels_for("compute_90a")
    [image] = images(inventory)
    assert (image.hollow, set(image.reporting), image.toolkit) == (HOLLOW, REPORTING, Toolkit(12, 9))


def test_a_debug_build():
    assert kernels_by_target(read(compiled("12.9", TWO, "-fatbin", "-G"))) == all_kernels_for(TWO)


def test_a_library(shared):
    inventory = read(shared)
    [binary] = inventory.binaries
    assert kernels_by_target(inventory) == all_kernels_for(TWO)
    assert (binary.format, binary.soname, binary.is_driver) == ("elf", "libk.so.1", False)
    assert binary.machine in ("x86_64", "aarch64")
    assert "libc.so.6" in binary.needed


def test_relocatable_code_is_listed_beside_what_was_linked_from_it():
    [binary] = read(compiled("12.9", TWO, "-shared", "-rdc=true")).binaries
    found = {
        (f.relocatable, str(image.target)) for f in binary.fatbins for image in f.images if image.kernels
    }
    assert found == {(False, "sm_80"), (True, "sm_80"), (True, "compute_80")}
    # A kernel that only calls a device function looks much like one that only calls printf.
    for image in (image for f in binary.fatbins for image in f.images if image.kernels):
        assert (image.hollow, set(image.reporting)) == (HOLLOW, REPORTING)


def test_lto_has_a_target_but_no_kernels():
    [image] = images(read(compiled("12.9", "lto_80", "-c", "-rdc=true")))
    assert (image.kind, image.target.sm, image.kernels) == ("lto", 80, set())
    assert "LTO" in image.undecoded


@pytest.mark.parametrize("options", [(), ("-lineinfo", "-Xptxas=-O2")])
def test_concatenated_entries(options):
    targets = "sm_80 sm_90a sm_100f sm_120 compute_80 compute_120a"
    path = compiled(NEWEST, targets, "-c", "--concat", *options)
    inventory = read(path, NEWEST)
    assert kernels_by_target(inventory) == all_kernels_for(targets)
    assert len(inventory.binaries[0].fatbins) == 1
    assert sum(image.size for image in images(inventory)) < path.stat().st_size
    too_old = cuobjdump.read_inventory(path, samples.cuobjdump("12.9"))
    assert "cuobjdump could not read it" in disagreements(inventory, too_old)[0]


def test_tile_ir_is_not_coverage():
    options = ("-c", "-std=c++20", "--enable-tile")
    found = images(read(compiled(NEWEST, "sm_100 compute_100", *options, source="tile.cu"), NEWEST))
    assert [image.undecoded for image in found if image.kind == "other"] == [
        "Tile IR does not show its kernels"
    ]
    assert [str(image.target) for image in found if "_Z5tiledPi" in image.kernels] == ["sm_100a"]


@pytest.fixture
def objects():
    return compiled("12.9", TWO, "-c"), compiled("12.9", "sm_90", "-c", source="other.cu")


def layout(inventory):
    return [{str(image.target) for image in fatbin.images} for fatbin in inventory.binaries[0].fatbins]


def test_fatbins_stay_apart_in_a_library_and_in_batches(objects, tmp_path, monkeypatch):
    host_tool("g++", "-shared", *objects, "-o", tmp_path / "lib")
    expected = [{"sm_80", "compute_80"}, {"sm_90"}]
    assert layout(read(tmp_path / "lib")) == expected
    monkeypatch.setattr(cuobjdump, "BATCH_SIZE", 1)
    assert layout(cuobjdump.read_inventory(tmp_path / "lib", samples.cuobjdump("12.9"))) == expected


def test_an_archive_and_one_cut_between_its_members(objects, tmp_path):
    host_tool("ar", "qcs", tmp_path / "a", *objects)
    assert layout(read(tmp_path / "a")) == [{"sm_80", "compute_80"}, {"sm_90"}]
    whole = (tmp_path / "a").read_bytes()
    (tmp_path / "cut").write_bytes(whole[: whole.rindex(b"output/")])
    assert "cut short" in faults(native.read_inventory(tmp_path / "cut"))[0]


def test_a_thin_archive_is_refused(objects, tmp_path):
    host_tool("ar", "qcT", tmp_path / "thin.a", *objects)
    with pytest.raises(InputError, match="thin archive"):
        native.read_inventory(tmp_path / "thin.a")


@pytest.mark.parametrize("qualifier", ["const", ""], ids=[".rodata", ".data"])
def test_a_fatbin_in_a_data_section(qualifier, tmp_path):
    code = compiled("12.9", "sm_90", "-fatbin", source="other.cu").read_bytes()
    (tmp_path / "x.c").write_text(f"{qualifier} unsigned char code[] = {{{','.join(map(str, code))}}};")
    host_tool("gcc", "-shared", "-fPIC", "x.c", compiled("12.9", TWO, "-c"), "-o", "lib", cwd=tmp_path)
    inventory = read(tmp_path / "lib")
    assert kernels_by_target(inventory) == {**all_kernels_for(TWO), "sm_90": {"other"}}
    assert {f.embedded for f in inventory.binaries[0].fatbins if "other" in f.images[0].kernels} == {True}


def test_stripped_section_headers_hide_nothing(shared, tmp_path):
    data = bytearray(shared.read_bytes())
    (table_at,) = struct.unpack_from("<Q", data, 40)
    data[40:48], data[60:64] = bytes(8), bytes(4)
    (tmp_path / "output").write_bytes(data[:table_at])
    assert read(tmp_path / "output").binaries == read(shared).binaries


def test_cuobjdump_reads_the_code_of_a_windows_library(tmp_path):
    (tmp_path / "k.dll").write_bytes(samples.dll(compiled("12.9", TWO, "-fatbin").read_bytes()))
    assert kernels_by_target(read(tmp_path / "k.dll")) == all_kernels_for(TWO)


@pytest.mark.parametrize(
    ("definition", "expected"), [("void {}(void) {{}}", True), ("void {0}(void); void* {0}_ = {0};", False)]
)
def test_the_driver_is_known_by_what_it_defines(definition, expected, tmp_path):
    names = ("cuInit", "cuDriverGetVersion", "cuGetExportTable", "cuModuleLoadData", "cuLaunchKernel")
    (tmp_path / "x.c").write_text("\n".join(map(definition.format, names)))
    host_tool("gcc", "-shared", "-fPIC", "x.c", "-o", "librenamed.so", cwd=tmp_path)
    [binary] = read(tmp_path / "librenamed.so").binaries
    assert (binary.is_driver, binary.fatbins, binary.problems) == (expected, (), ())


def test_a_wheel(shared, tmp_path):
    members = {"p/__init__.py": b"", "p/-a b.dat": shared.read_bytes(), "p/fake.so": b"text"}
    (tmp_path / "p.whl").write_bytes(samples.zipped(members))
    assert read(tmp_path / "p.whl").binaries == (replace(read(shared).binaries[0], path="p/-a b.dat"),)


def test_a_truncated_library_is_a_fault_for_both_readers(shared, tmp_path):
    whole = shared.read_bytes()
    for size in (len(whole) - 1, whole.index(b"prints") + 100, 1000, 30):
        (tmp_path / "cut").write_bytes(whole[:size])
        assert faults(native.read_inventory(tmp_path / "cut"))
        assert faults(cuobjdump.read_inventory(tmp_path / "cut", samples.cuobjdump("12.9")))
