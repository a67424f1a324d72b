"""The release table against what real toolkits say of themselves."""

import re
import subprocess

import pytest
from matrices import cell
from toolkit import nvcc, prefix, tool

from wheelforge.cuda import Toolkit
from wheelforge.cuda.toolkit import COMPRESSION_TOOLKIT

pytestmark = pytest.mark.toolchain
KERNEL = "__global__ void k(int *p) { *p = 1; }\n"


def output(cuda, name, *arguments):
    return subprocess.run([tool(cuda, name), *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "cuda",
    ["12.6", "12.9", "13.0", *(pytest.param(c, marks=pytest.mark.slow) for c in ("12.4", "12.8", "13.2"))],
)
def test_the_table_is_what_the_toolkit_lists(cuda, tmp_path):
    toolkit = Toolkit.parse(cuda)
    assert set(re.findall(r"'sm_([0-9]+[af]?)'", output(cuda, "ptxas", "--help"))) == toolkit.archs
    plain = set(re.findall(r"sm_([0-9]+)\b", nvcc(cuda, "--list-gpu-code")))
    assert plain == {arch for arch in toolkit.archs if arch.isdecimal()}
    assert ("--compress-mode" in nvcc(cuda, "--help")) == (toolkit >= COMPRESSION_TOOLKIT)

    (header,) = prefix(cuda).glob("targets/*/include/crt/host_config.h")
    assert f"gcc versions later than {toolkit.release.max_gcc} are not supported" in header.read_text()
    (tmp_path / "k.cu").write_text(KERNEL)
    nvcc(cuda, "--ptx", "k.cu", cwd=tmp_path)
    assert ".version {}.{}\n".format(*toolkit.release.ptx_isa) in (tmp_path / "k.ptx").read_text()


def test_the_gencode_variable_gives_exactly_the_cells_targets(tmp_path):
    planned = cell(cuda="12.9", sm="[90a, 100f, compute_100, 120, compute_120f]")
    (tmp_path / "k.cu").write_text(KERNEL)
    nvcc("12.9", "--fatbin", *planned.build_specs[0].env["WHEELFORGE_GENCODE"].split(), "k.cu", cwd=tmp_path)
    dump = output("12.9", "cuobjdump", "--dump-elf-symbols", "--dump-ptx", tmp_path / "k.fatbin")
    images = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", dump)
    found = sorted(f"{'sm' if kind == 'elf' else 'compute'}_{arch}" for kind, arch in images)
    assert found == sorted(map(str, planned.targets))


def test_nvcc_refuses_the_plain_and_the_family_form_together(tmp_path):
    (tmp_path / "k.cu").write_text(KERNEL)
    both = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in ("100", "100f")]
    with pytest.raises(AssertionError, match="family"):
        nvcc("12.9", "--fatbin", *both, "k.cu", cwd=tmp_path)
