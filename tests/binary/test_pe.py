"""What is read from a Windows library."""

import io

import pytest
from binary_samples import cubin, entry, fatbin, faults, images, windows_library

from wheelforge.binary.byte_range import ByteRange
from wheelforge.binary.formats import pe
from wheelforge.binary.readers import native

ONE = fatbin(entry(cubin()))
GAP = bytes(8192)


def test_imports_and_exports_by_name_and_ordinal():
    long_name = "?f@@" + "Y" * 3000
    data = windows_library(
        imports={"A.dll": [long_name, 7], "nvcuda.dll": ["cuInit", 3]},
        exports=["PyInit_m", "g"],
        delayed=["late.dll"],
    )
    layout = pe.read_layout(ByteRange.of_file(io.BytesIO(data)))
    assert layout.needed == ("A.dll", "nvcuda.dll")
    linking = layout.linking
    assert dict(linking.dll_imports) == {"A.dll": {long_name, "#7"}, "nvcuda.dll": {"cuInit", "#3"}}
    assert linking.dll_exports == {"PyInit_m", "g", "#1", "#2"}
    assert (linking.imports, linking.exports, linking.delay_loaded) == (
        {"cuInit"},
        {"PyInit_m"},
        ("late.dll",),
    )


@pytest.mark.parametrize(
    ("code", "registered", "is_damaged"),
    [
        (ONE + GAP + ONE, [0, len(ONE + GAP)], False),
        (ONE + GAP * 1100 + ONE + GAP, [0, len(ONE + GAP * 1100)], False),
        (ONE + GAP + ONE, [0, len(ONE), len(ONE + GAP)], True),
        (ONE + bytes(len(ONE)) + ONE, [0, len(ONE), 2 * len(ONE)], True),
        (ONE + GAP + b"\1" * 8 + ONE, [0, len(ONE + GAP) + 8], True),
        (ONE + GAP + ONE, [], True),
    ],
    ids=["padding", "long padding", "wiped", "a small one wiped", "foreign", "no list"],
)
def test_zeros_between_fatbins_are_padding_unless_a_fatbin_belongs_there(
    tmp_path, code, registered, is_damaged
):
    (tmp_path / "a.dll").write_bytes(windows_library(code, registered=registered))
    inventory = native.read_inventory(tmp_path / "a.dll")
    assert (len(images(inventory)), bool(faults(inventory))) == (2, is_damaged)
