"""A wheel's name, metadata and tags against its contents, and the cell that they point to."""

import base64
import hashlib
import zipfile

import pytest
from check_samples import K, codes, compiled, library, linked, make_wheel, only, write_matrix
from toolkit import prefix

from wheelforge import InputError, check_file

pytestmark = pytest.mark.toolchain

LINUX = "manylinux_2_28_x86_64"
RECORD = "my_lib-1.0.dist-info/RECORD"


def rewritten(folder, change):
    wheel = make_wheel(folder, {"m/_C.so": library("80"), "m/a.py": "x = 1\n"})
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    change(files)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda files: files.update({"m/a.py": b"x = 2\n"}), "differ from their hash"),
        (lambda files: files.update({"m/_C.so": library("80 90")}), "differ from their hash"),
        (lambda files: files.update({"m/b.py": b""}), "not in RECORD: m/b.py"),
        (lambda files: files.pop("m/a.py"), "not in the wheel: m/a.py"),
        (lambda files: files.pop(RECORD), "no RECORD"),
        (lambda files: files.update({RECORD: files[RECORD] + b"m/a.py,,\n"}), "differ from their hash"),
    ],
)
def test_record_must_fit_the_files(tmp_path, change, said):
    result = check_file(rewritten(tmp_path, change))
    assert said in only(result, "wheel-metadata").message
    assert not result.ok


def test_record_may_use_another_hash_and_windows_line_ends(tmp_path):
    def rehash(files):
        rows = (
            f"{name},sha512={base64.urlsafe_b64encode(hashlib.sha512(data).digest()).decode()},{len(data)}\r\n"
            for name, data in files.items()
        )
        files[RECORD] = "".join(rows)

    assert codes(check_file(rewritten(tmp_path, rehash))) == []


@pytest.mark.parametrize("start", ["my_lib-1.0+cu129", "other-1.0", "my_lib-1.1"])
def test_a_renamed_wheel(tmp_path, start):
    wheel = make_wheel(tmp_path, {"m/_C.so": library("80")})
    result = check_file(wheel.rename(wheel.with_name(wheel.name.replace("my_lib-1.0", start))))
    assert (codes(result), result.ok) == (["wheel-metadata"] * 2, False)


@pytest.mark.parametrize(
    ("label", "severities"),
    [("cu129", []), ("cu12torch2.8", []), ("gabc.cu129", []), ("cu126", ["warning"]), ("cu130", ["error"])],
)
def test_the_label_must_fit_the_compiler(tmp_path, label, severities):
    result = check_file(make_wheel(tmp_path, {"m/_C.so": library("80")}, version=f"1.0+{label}"))
    assert [(each.code, each.severity) for each in result.findings] == [("cuda-label", s) for s in severities]


def test_the_label_must_fit_the_runtime(tmp_path):
    mixed = linked(compiled(K, "80"), flags=("-Wl,--no-as-needed", prefix("13.0") / "lib/libcudart.so.13"))
    result = check_file(make_wheel(tmp_path, {"m/_C.so": mixed}, version="1.0+cu129"))
    assert "links the runtime of CUDA 13" in only(result, "cuda-label").message


def test_a_cells_wheel_must_come_from_its_toolkit(tmp_path):
    wheel = make_wheel(tmp_path, {"m/_C.so": library("80")}, version="1.0+cu126")
    result = check_file(wheel, matrix=write_matrix(tmp_path, "sm: 80", "cuda: 12.6\npython: 3.12\n"))
    assert only(result, "cuda-label").severity == "error"


@pytest.mark.parametrize(
    ("endings", "tag", "fits"),
    [
        (["cpython-312-x86_64-linux-gnu"], "cp312-cp312", True),
        (["cpython-311-x86_64-linux-gnu"], "cp312-cp312", False),
        (["cpython-311-x86_64-linux-gnu", "cpython-312-x86_64-linux-gnu"], "cp312-cp312", True),
        (["cpython-312-x86_64-linux-gnu"], "cp312-abi3", False),
        (["cpython-312-x86_64-linux-gnu"], "py3-none", False),
        (["cpython-311-x86_64-linux-gnu", "cpython-312-x86_64-linux-gnu"], "py3-none", True),
        (["cpython-314-x86_64-linux-gnu"], "cp314-cp314t", False),
        (["cpython-314t-x86_64-linux-gnu"], "cp314-cp314t", True),
        (["cpython-37m-x86_64-linux-gnu"], "cp37-cp37m", True),
        (["abi3"], "cp39-abi3", True),
        (["abi3"], "cp312-cp312", True),
        (["abi3"], "cp314-cp314t", False),
    ],
)
def test_extension_modules_must_fit_the_python_tag(tmp_path, endings, tag, fits):
    files = {f"m/_C.{ending}.so": library("80") for ending in endings}
    assert codes(check_file(make_wheel(tmp_path, files, tag=f"{tag}-{LINUX}"))) == (
        [] if fits else ["python-tag"]
    )


@pytest.mark.parametrize("platform", ["any", "manylinux_2_28_aarch64", "win_amd64"])
def test_libraries_must_fit_the_platform_tag(tmp_path, platform):
    wheel = make_wheel(tmp_path, {"m/_C.so": library("80")}, tag=f"py3-none-{platform}")
    assert codes(check_file(wheel)) == ["platform-tag"]


AXES = "cuda: [12.9, 13.0]\npython: [3.10, 3.12, 3.14t]\n"
SETS = "sm: {default: [80], Hopper-only: [90]}"


@pytest.mark.parametrize(
    ("matrix", "version", "tag", "cell"),
    [
        (SETS, "1.0+cu129", "cp312-cp312", "cu129-default-cp312"),
        (SETS, "1.0+cu130.hopper.only", "cp310-cp310", "cu130-Hopper-only-cp310"),
        (SETS, "1.0+g1a2b.cu129", "cp314-cp314t", "cu129-default-cp314t"),
        (SETS, "1.0+cu129", "cp311-abi3", "cu129-default-cp312"),
        (SETS, "1.0+cu129", "py3-none", "cu129-default-cp310"),
        ("sm: 80", "1.0", "cp312-cp312", "cu129-default-cp312"),
    ],
)
def test_the_wheel_finds_its_cell(tmp_path, matrix, version, tag, cell):
    wheel = make_wheel(tmp_path, {"m/_C.so": library("80")}, version=version, tag=f"{tag}-{LINUX}")
    result = check_file(wheel, matrix=write_matrix(tmp_path, matrix, AXES))
    assert result.question.cell.lower() == cell.lower()


@pytest.mark.parametrize(
    ("version", "tag", "said"),
    [
        ("1.0+cu126", f"cp312-cp312-{LINUX}", "no cell"),
        ("1.0+cu129.ampere", f"cp312-cp312-{LINUX}", "no cell"),
        ("1.0+cu129", f"cp311-cp311-{LINUX}", "no cell"),
        ("1.0+cu129", "cp312-cp312-manylinux_2_28_aarch64", "no cell"),
        ("1.0", f"cp312-cp312-{LINUX}", "several cells"),
    ],
)
def test_a_cell_is_never_guessed(tmp_path, version, tag, said):
    wheel = make_wheel(tmp_path, {"m/_C.so": library("80")}, version=version, tag=tag)
    with pytest.raises(InputError, match=said):
        check_file(wheel, matrix=write_matrix(tmp_path, SETS, AXES))


def test_a_cell_may_be_named(tmp_path):
    wheel, matrix = make_wheel(tmp_path, {"m/_C.so": library("80")}), write_matrix(tmp_path, SETS, AXES)
    assert check_file(wheel, matrix=matrix, cell="cu129-default-cp312").ok
    assert codes(check_file(wheel, matrix=matrix, cell="cu130-default-cp312")) == ["cuda-label"]
    with pytest.raises(InputError, match="has no cell"):
        check_file(wheel, matrix=matrix, cell="cu129")
