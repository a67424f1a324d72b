"""The CUDA_HOME folder, made from a conda prefix that holds only empty files."""

import json
from subprocess import CompletedProcess

import pytest

from wheelforge.cuda import Toolkit
from wheelforge.platform import Platform
from wheelforge.support import process
from wheelforge.toolchain.conda import nearest_releases
from wheelforge.toolchain.cuda_home import CondaCompilers, CudaPrefixes, ensure_cuda_home

GCC = "lib/gcc/x86_64-conda-linux-gnu/14"
PACKAGES = {
    "cuda-cudart-dev": ["targets/x-linux/include/cuda_runtime.h", "targets/x-linux/lib/libcudart.so"],
    "libcudnn-dev": ["include/cudnn.h", "lib/libcudnn.so"],
    "cutensor": ["include/cutensor.h", "lib/libcutensor.so.2"],
    "gcc": ["include/other.h", "lib/libstdc++.so.6", f"{GCC}/libstdc++.a", f"{GCC}/specs"],
}


@pytest.fixture
def make_home(tmp_path, monkeypatch):
    monkeypatch.setenv("WHEELFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(process, "capture", lambda *unused, **more: CompletedProcess([], 0))
    prefix = tmp_path / "prefix"
    (prefix / "conda-meta").mkdir(parents=True)
    for package, files in PACKAGES.items():
        (prefix / "conda-meta" / f"{package}.json").write_text(json.dumps({"name": package, "files": files}))
        for name in files:
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            (prefix / name).touch()
    (prefix / f"{GCC}/specs").write_text("*link_command:\nld\n")
    (tmp_path / "launcher").mkdir()

    def make(with_cuda):
        compilers = CondaCompilers(prefix, prefix, CudaPrefixes(prefix) if with_cuda else None)
        return ensure_cuda_home(compilers, Platform.X86_64, prefix, prefix, tmp_path / "launcher", [])

    return make


def test_without_cuda_it_has_gcc_and_no_toolkit(make_home):
    home = make_home(with_cuda=False)
    programs = {path.name for path in home.glob("bin/*")}
    assert {"gcc", "g++", "cmake", "auditwheel"} <= programs
    assert not programs & {"nvcc", "ptxas", "cuobjdump", "__nvcc_device_query"}
    assert not {path.name for path in home.iterdir()} & {"include", "lib", "lib64", "driver"}


def test_a_build_sees_every_library_that_the_matrix_names_and_no_other(make_home):
    home = make_home(with_cuda=True)
    assert {path.name for path in home.glob("include/*")} == {"cuda_runtime.h", "cudnn.h", "cutensor.h"}
    assert {path.name for path in home.glob("lib64/*.so*")} == {
        "libcudart.so",
        "libcudnn.so",
        "libcutensor.so.2",
    }


@pytest.mark.parametrize(
    ("minor", "version"), [(0, "12.4.2"), (4, "12.4.2"), (6, "12.4.2"), (8, "12.8.1"), (9, "12.8.1")]
)
def test_an_extra_that_a_release_lacks_comes_from_the_nearest(minor, version):
    offered = [f"linux-64/cuda-nvml-dev-{each}-0.conda" for each in ("12.4.1", "12.4.2", "12.8.1")]
    assert nearest_releases(offered, Toolkit(12, minor)) == [f"linux-64/cuda-nvml-dev-{version}-0.conda"]
