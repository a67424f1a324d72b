"""Each phase in the real `nvcc --help` ends as it does with plain nvcc."""

import re

import pytest
from compilers import Compiler

from wheelforge.compiler.launcher.device_code import fingerprint

pytestmark = pytest.mark.toolchain
SOURCE = "__global__ void fill(int* out) { *out = 1; }\nint main() { return 0; }\n"
# What an option needs beside it to make anything.
COMPANIONS = {
    "-ltoir": "-dlto",
    "-MD": "-c",
    "-MMD": "-c",
    "-MF": "deps -M",
    "-MP": "-MD -c",
    "-dlink": "-rdc=true",
    "-lib": "-o k.a",
}
FURTHER_CALLS = [
    "-c -objtemp -o k.o",
    "-ptx -odir out",
    "-optix-ir -o out/k",
    "-ptx -o -",
    "-c -fdevice-syntax-only",
    "-c -clean",
    "-run -run-args one,two",
]
# The other outputs hold the names of folders, which the launcher replaces.
SAME_BYTES = (".ptx", ".cubin")
DEVICE_CODE = (*SAME_BYTES, ".fatbin", ".optixir", ".ltoir")


def phase_options(nvcc):
    nvcc.run("sh", "-c", "nvcc --help >&2", plain=True)
    section = nvcc.said.partition("compilation phase")[2].partition("File and path")[0]
    return re.findall(r"^--\S+ +\((\S+)\)", section, re.MULTILINE)


def outcome(nvcc, words, plain=False):
    """The exit code and the files that the call left, with what it printed among them."""
    nvcc.run(
        "sh",
        "-c",
        f"rm -rf out && mkdir out; nvcc -arch=sm_80 {words} k.cu >out/said; echo $? >&2",
        plain=plain,
    )
    assert "Traceback" not in nvcc.said, words
    files = {}
    for path in nvcc.folder.rglob("*"):
        if path.is_file() and path.name != "k.cu":
            files[path.name] = path.read_bytes() if path.suffix in SAME_BYTES else path.stat().st_size > 0
            if path.suffix in DEVICE_CODE and not plain:
                assert fingerprint(path.read_bytes()) in nvcc.journal.device_code, words
            path.unlink()
    return nvcc.said.split()[-1], files


@pytest.fixture
def nvcc(bench, tmp_path):
    compiler = Compiler(bench, tmp_path)
    compiler.write("k.cu", SOURCE)
    return compiler


def assert_as_with_plain_nvcc(nvcc, words):
    expected = outcome(nvcc, words, plain=True)
    assert expected[0] == "0", words
    assert outcome(nvcc, words) == expected, words


@pytest.mark.parametrize(
    "words", ["-ptx -arch=compute_120", "-optix-ir", "-ltoir -dlto", "-ptx -objtemp -o k.ptx"]
)
def test_a_phase_without_host_code_ends_as_with_plain_nvcc(nvcc, words):
    assert_as_with_plain_nvcc(nvcc, words)


@pytest.mark.slow
def test_each_phase_ends_as_with_plain_nvcc(nvcc):
    options = phase_options(nvcc)
    assert {"-ptx", "-optix-ir", "-ltoir", "-run"} < set(options)
    for words in [*(f"{option} {COMPANIONS.get(option, '')}" for option in options), *FURTHER_CALLS]:
        assert_as_with_plain_nvcc(nvcc, words)


@pytest.mark.parametrize("words", ["-ptx", "-optix-ir", "-ltoir -dlto", "--preprocess"])
def test_a_phase_for_one_target_is_not_given_the_cells_list(nvcc, words):
    nvcc.run("nvcc", *words.split(), "k.cu", "-o", "made", WHEELFORGE_TARGETS="sm_80 sm_90")
    assert (nvcc.folder / "made").stat().st_size
