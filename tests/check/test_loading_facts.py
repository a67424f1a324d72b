"""The tables and readers behind the rules on loading, against auditwheel and NVIDIA's and GNU's own tools."""

import json
import re
import subprocess
from importlib import resources

import pytest
import toolkit
from binary_samples import cuobjdump
from check_samples import K, codes, compiled, linked, make_wheel, only, verdicts

from wheelforge import check_file
from wheelforge.binary.readers import native
from wheelforge.check import judge
from wheelforge.check.rules import system
from wheelforge.cuda import Target, Toolkit
from wheelforge.cuda.driver_functions import first_driver, release_of
from wheelforge.cuda.target import static_limit
from wheelforge.plan.question import Question
from wheelforge.wheel.name import glibc_of


def test_the_manylinux_table_is_auditwheels():
    text = resources.files("auditwheel").joinpath("policy/manylinux-policy.json").read_text()
    policies = [policy for policy in json.loads(text) if policy["name"] != "linux"]
    allowed = {}
    for policy in policies:
        names = set()
        for cpu in ("x86_64", "aarch64"):
            for family, versions in policy["symbol_versions"].get(cpu, {}).items():
                names |= {f"{family}_{version}" for version in versions}
        allowed[policy["name"]] = {name for name in names if system.parse_version(name)}
    newest = allowed["manylinux_2_41"]
    assert "GLIBCXX_3.4.33" in newest
    for tag, names in allowed.items():
        glibc = glibc_of(f"{tag}_x86_64")
        ours = {name for name in newest if system.allows(glibc, *system.parse_version(name))}
        # Some old versions exist only on aarch64, which the first policies do not cover.
        extra = {name for name in ours - names if not name.startswith("GCC_") and name != "GLIBC_2.0"}
        # auditwheel lets this one into manylinux2014 on aarch64, though the tag means glibc 2.17.
        lacking = (names & newest) - ours - {"GLIBC_2.18"}
        assert (tag, lacking, extra) == (tag, set(), set())


@pytest.mark.toolchain
def test_the_driver_functions_are_those_of_nvidias_header():
    home = toolkit.tool("13.0", "nvcc").parents[1]
    header = next(home.glob("targets/*/include/cudaTypedefs.h")).read_text()
    forms = {}
    for name, number in re.findall(r"\*PFN_(\w+)_v([0-9]{4,5})\)", header):
        forms.setdefault(name, []).append(Toolkit(int(number) // 1000, int(number) % 1000 // 10))
    assert len(forms) > 400
    for name, releases in forms.items():
        for form, release in enumerate(sorted(releases), 1):
            symbol = name if form == 1 else f"{name}_v{form}"
            assert release_of(symbol) == (release if release > Toolkit(11, 0) else None), symbol
    assert [first_driver(Toolkit(*each)) for each in ((11, 2), (11, 8), (12, 4))] == [460, 520, 550]


LARGE = """
__global__ void large(float *x) {
    __shared__ float s[%d];
    s[threadIdx.x] = x[0];
    __syncthreads();
    x[1] = s[(int)x[2]];
}
"""


@pytest.mark.toolchain
def test_the_limits_on_shared_memory_are_those_of_ptxas(tmp_path):
    text = compiled(LARGE % 100_000, "compute_80", "-ptx", cuda="13.0")
    (tmp_path / "k.ptx").write_bytes(text)
    for target in (Target(90), Target(90, "a"), Target(100, "f"), Target(100, "a"), Target(120, "a")):
        command = [toolkit.tool("13.0", "ptxas"), "-arch", str(target), "k.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert f"({400_000:#x} bytes, {static_limit(target):#x} max)" in done.stderr
    result = check_file(tmp_path / "k.ptx", gpus="9.0", allow_jit=True)
    assert verdicts(result) == {"9.0": "none"}
    assert "400,000 bytes" in only(result, "kernel-missing").message


HOST_CODE = """
#include <dlfcn.h>
int cuGreenCtxDestroy(void *), PyCode_NewEmpty(void);
__attribute__((weak)) int cuCtxSynchronize_v2(void *);
void *PyInit_other(void) {
    cuGreenCtxDestroy(0), cuCtxSynchronize_v2(0), PyCode_NewEmpty();
    return dlopen("libnvrtc.so.12", RTLD_NOW);
}
__asm__(".pushsection .rodata\\n.incbin \\"%s\\"\\n.popsection");
"""


@pytest.mark.toolchain
@pytest.mark.parametrize("layout", ["separate-code", "noseparate-code"])
def test_a_real_library_with_every_fault(tmp_path, layout):
    (tmp_path / "k.cubin").write_bytes(compiled(K, "80", "-cubin"))
    source = (HOST_CODE % (tmp_path / "k.cubin")).encode()
    library = linked(source, flags=(f"-Wl,-z,execstack,-z,{layout}",), suffix=".c")
    wheel = make_wheel(tmp_path, {"m/_C.so": library}, tag="cp39-abi3-manylinux_2_28_x86_64")
    result = check_file(wheel, driver=525)
    assert codes(result) == ["driver-too-old", "module-init", "abi3", "library-missing", "executable-stack"]
    assert (result.driver, result.findings[0].kernels) == (550, ("_Z1kPf",))
    (binary,) = native.read_inventory(wheel).binaries
    assert ("libc.so.6", "GLIBC_2.2.5") in binary.linking.versions
    both = judge.check_file(wheel, Question(), reader="both", cuobjdump=cuobjdump("12.9"))
    assert codes(both) == codes(result)[1:]
