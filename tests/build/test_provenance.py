"""A build passes only if it compiled all that it tried, and all the device code that its wheel holds."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from projects import member

from wheelforge.build.guards import swallowed_failures
from wheelforge.compiler.journal import read_journal

PROGRAM = "int main() { return 0; }"


def failures(tmp_path, *events, may_fail=()):
    files = {"csrc/ops.cu": "__global__ void k() {}", "checks/avx.c": PROGRAM, "fast.pyx": ""}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with (tmp_path / "journal").open("w") as journal:
        for event, fields in events:
            call = {"sources": [], "output": "/build/out.o", "folder": "/project", **fields}
            print(event, json.dumps(call), file=journal)
    source = SimpleNamespace(root=tmp_path, files=files, prefix=Path())
    return swallowed_failures(read_journal(tmp_path / "journal"), source, may_fail)


@pytest.mark.parametrize(
    ("call", "reported"),
    [
        ({"sources": ["/project/csrc/ops.cu"]}, ["csrc/ops.cu"]),
        ({"sources": ["/project/fast.c"]}, ["fast.pyx"]),
        ({"output": "/build/_C.abi3.so"}, ["_C.abi3.so"]),
        ({"sources": ["/project/checks/avx.c"]}, []),
        ({"sources": ["/project/written_by_setup.c"]}, []),
        ({"sources": ["/build/test.cpp"]}, []),
        ({"sources": ["/project/csrc/ops.cu"], "output": "/dev/null"}, []),
        ({"sources": ["/project/csrc/ops.cu"], "folder": "/build/CMakeFiles/CMakeScratch/Try-1"}, []),
    ],
)
def test_a_failed_compile_is_told_from_a_probe(tmp_path, call, reported):
    assert failures(tmp_path, ("failed", call)) == reported


def test_a_second_try_or_the_matrix_excuses_a_failure(tmp_path):
    call = {"sources": ["/project/csrc/ops.cu"]}
    assert failures(tmp_path, ("failed", call), ("succeeded", call)) == []
    assert failures(tmp_path, ("succeeded", call), ("failed", call)) == ["csrc/ops.cu"]
    assert failures(tmp_path, ("failed", call), may_fail=["csrc/*.cu"]) == []


@pytest.mark.parametrize(("pattern", "matches"), [("ops.cu", True), ("csrc/o*", True), ("ps.cu", False)])
def test_a_pattern_may_name_the_end_of_a_path(tmp_path, pattern, matches):
    failed = ("failed", {"sources": ["/project/csrc/ops.cu"]})
    assert failures(tmp_path, failed, may_fail=[pattern]) == ([] if matches else ["csrc/ops.cu"])


@pytest.mark.toolchain
def test_a_swallowed_compile_error_fails_the_build(tiny):
    tiny.write("extra.cu", "#error this does not compile\n")
    tiny.setup(
        before="""
        subprocess.call(["nvcc", "-c", "extra.cu", "-o", "extra.o"])
        open("probe.c", "w").write("#include <absent.h>")
        subprocess.call(["gcc", "-c", "probe.c", "-o", "probe.o"])
        """
    )
    run = tiny.build()
    assert (run.code, tiny.wheels) == (4, [])
    assert "extra.cu" in run.cell["message"]
    assert "probe.c" not in run.cell["message"].partition("\n")[0]
    tiny.write("matrix.yaml", "cuda: 13.0\npython: 3.12\nsm: [80]\nmay-fail: [extra.cu]\n")
    tiny.build().passed()


@pytest.mark.toolchain
def test_ready_made_device_code_must_be_declared(tiny):
    tiny.build().passed()
    (tiny.folder / "tiny/libready.so").write_bytes(member(tiny.wheels[0], ".so"))
    # The same kernel with another body, as in a library left over from last year.
    tiny.write("k.cu", "__global__ void fill(int* out) { out[threadIdx.x] = 42; }\n")
    tiny.setup(top='options["package_data"] = {"tiny": ["*.so"]}')
    run = tiny.build()
    assert (run.code, tiny.wheels) == (1, [])
    assert "did not compile the device code in tiny/libready.so" in run.cell["message"]
    tiny.write("matrix.yaml", "cuda: 13.0\npython: 3.12\nsm: [80]\nprebuilt: [libready.so]\n")
    tiny.build().passed()
