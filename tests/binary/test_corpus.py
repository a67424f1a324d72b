"""Published wheels against what cuobjdump found in them, through the command line."""

import functools
import json
import subprocess
import sys
from collections import Counter

import corpus
import pytest
import toolkit
from conftest import CORPUS

from wheelforge import check_file
from wheelforge.binary.readers import cuobjdump, native
from wheelforge.binary.readers.cuobjdump import disagreements

pytestmark = pytest.mark.corpus

SMALL = [
    "torchvision-0.14.1",
    "torchvision-0.24.0",
    "nvidia_cuda_runtime-13.0.96",
    "nvidia_libmathdx_cu13-0.4.1.15",
]
WHEELS = [
    pytest.param(path.stem, marks=() if path.stem in SMALL else pytest.mark.slow)
    for path in sorted(CORPUS.glob("*.json"))
]


@functools.cache
def checked(name):
    command = [sys.executable, "-m", "wheelforge", "check", "--json", corpus.fetch(CORPUS / f"{name}.json")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1) and done.stdout, done.stderr
    return json.loads(done.stdout)["files"][0]


def counts(name):
    return {
        binary["path"]: {target: cost["kernels"] for target, cost in binary["targets"].items()}
        for binary in checked(name)["binaries"]
    }


def verdicts(name):
    return {gpu: result["verdict"] for gpu, result in checked(name)["gpus"].items()}


def findings(name, code):
    return [finding for finding in checked(name)["findings"] if finding["code"] == code]


def stubs(name, binary, target):
    named = [f for f in findings(name, "stub") if f["binary"] == binary and target in f["targets"]]
    return len({kernel for finding in named for kernel in finding["kernels"]})


def missing(name, gpus):
    return [kernel for f in findings(name, "kernel-missing") if f["gpus"] == gpus for kernel in f["kernels"]]


@pytest.mark.parametrize("name", WHEELS)
def test_a_wheel_matches_its_description(name):
    described, found = corpus.describe(CORPUS / f"{name}.json"), counts(name)
    if "totals" in described:
        # cuobjdump shows a loose sm_100f cubin as sm_100.
        expected = {
            target.replace("sm_100", "sm_100f") if target == "sm_100" else target: total
            for target, total in described["totals"].items()
        }
        binaries = Counter(target for targets in found.values() for target in targets)
        kernels = sum(map(Counter, found.values()), Counter())
        assert {
            target: {"binaries": binaries[target], "kernels": kernels[target]} for target in binaries
        } == expected
        return
    if "libmathdx" in name:
        del found["nvidia/cu13/lib/libmathdx.so.0"]  # It has a test of its own.
    assert found.keys() == described["binaries"].keys()
    for path, expected in described["binaries"].items():
        assert {target: n for target, n in found[path].items() if target.startswith("sm_")} == expected[
            "sass"
        ]
        ptx = [target for target in found[path] if target.startswith("compute_")]
        if "bitsandbytes" in name or path.endswith("libnvshmem_host.so.3"):
            # Linked with -rdc: the PTX is in the relocatable section, which cuobjdump passed over.
            assert (len(ptx), expected["ptx"]) == (1, [])
        else:
            assert ptx == expected["ptx"]


@pytest.mark.toolchain
@pytest.mark.parametrize("name", WHEELS)
def test_the_readers_agree_and_find_no_damage(name):
    wheel = corpus.fetch(CORPUS / f"{name}.json")
    own = native.read_inventory(wheel)
    assert [binary.problems for binary in own.binaries if binary.problems] == []
    assert disagreements(own, cuobjdump.read_inventory(wheel, toolkit.tool("12.9", "cuobjdump"))) == ()


def test_libmathdx_holds_lto_in_its_data():
    [binary] = native.read_inventory(corpus.fetch(CORPUS / "nvidia_libmathdx_cu13-0.4.1.15.json")).binaries
    found = [(f.embedded, image.kind, image.target.sm) for f in binary.fatbins for image in f.images]
    assert found == [(True, "lto", 75)] * 2
    assert not checked("nvidia_libmathdx_cu13-0.4.1.15")["ok"]


@pytest.mark.parametrize(("name", "oldest"), [("torchvision-0.14.1", "3.5"), ("torchvision-0.24.0", "7.0")])
def test_torchvision_is_not_judged_by_the_targets_of_nvjpeg(name, oldest):
    [own] = [binary for binary in checked(name)["binaries"] if not binary["bundled"]]
    assert own["path"] == "torchvision/_C.so"
    assert (next(iter(verdicts(name))), set(verdicts(name).values())) == (oldest, {"native"})
    assert "6.1" not in verdicts(name)
    assert findings(name, "stub") == []


@pytest.mark.slow
def test_torch():
    name = "torch-2.8.0"
    assert counts(name)["torch/lib/libtorch_cuda.so"]["sm_89"] == 144
    assert verdicts(name)["8.9"] == "native"
    assert "sm_86" in checked(name)["gpus"]["8.9"]["targets"]
    absent = missing(name, ["7.0", "7.5"])
    assert len(absent) == 15
    assert all("int4" in kernel.lower() or "m16n8k16" in kernel for kernel in absent)


@pytest.mark.slow
def test_cupy():
    name = "cupy_cuda12x-13.6.0"
    assert [checked(name)["gpus"][gpu]["targets"] for gpu in ("10.0", "12.0")] == [["sm_100f"], ["sm_120f"]]
    absent = missing(name, ["5.0", "5.2"])
    assert len(absent) == 45
    assert all("__half" in kernel for kernel in absent)


@pytest.mark.slow
def test_xformers():
    result = check_file(corpus.fetch(CORPUS / "xformers-0.0.32.post2.json"), gpus="8.0, 9.0")
    parts = [part for gpu in result.gpus.values() for part in gpu.coverage if "flash_attn_3" in part.binary]
    assert [len(part.stubs) for part in parts] == [1036, 792]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "suffix"), [("bitsandbytes-0.48.1", "so"), ("bitsandbytes-0.48.1-windows", "dll")]
)
def test_bitsandbytes(name, suffix):
    assert stubs(name, f"bitsandbytes/libbitsandbytes_cuda128.{suffix}", "sm_70") == 18


@pytest.mark.slow
def test_device_functions_in_an_archive_are_no_kernels():
    name = "nvidia_nvshmem_cu13-3.4.5"
    assert set(counts(name)["nvidia/nvshmem/lib/libnvshmem_device.a"].values()) == {0}
    assert set(verdicts(name).values()) == {"native"}
