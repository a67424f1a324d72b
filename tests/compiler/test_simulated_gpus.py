"""A build that asks for the builder's GPUs sees simulated ones for the cell's targets. Its wheel does not."""

import importlib
import sys

import pytest
from compilers import Compiler
from projects import ENGINES

from wheelforge.compiler.gpu_stubs import nvidia_smi, torch_hook
from wheelforge.compiler.simulated_gpus import gpu_list
from wheelforge.cuda.target import parse_targets


def test_each_architecture_is_one_gpu_and_the_oldest_is_first():
    assert gpu_list(parse_targets("120+ptx 90a 90 86")) == "86,90,120"


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--query-gpu=compute_cap --format=csv,noheader", "8.6\n12.0\n"),
        ("--query-gpu gpu_name,compute_cap --format csv -i 1", "name, compute_cap\nNVIDIA sm_120, 12.0\n"),
        ("-L -i 0", "GPU 0: NVIDIA sm_86 (UUID: GPU-00000000-0000-0000-0000-000000000086)\n"),
        ("", "GPU 0: NVIDIA sm_86 "),
    ],
)
def test_nvidia_smi(monkeypatch, capsys, words, shown):
    monkeypatch.setenv("WHEELFORGE_GPUS", "86,120")
    assert nvidia_smi.main(*words.split()) == 0
    assert capsys.readouterr().out.startswith(shown)


@pytest.mark.parametrize(
    "words",
    [
        "--query-gpu=memory.total --format=csv,noheader,nounits",
        "--query-gpu=compute_cap,clocks.max.sm --format=csv",
        "--query-gpu=driver_version",
        "-q -d MEMORY",
        "--version",
    ],
)
def test_nvidia_smi_invents_nothing(monkeypatch, capsys, words):
    monkeypatch.setenv("WHEELFORGE_GPUS", "86,120")
    assert nvidia_smi.main(*words.split()) == 9
    assert capsys.readouterr().out == ""


def test_torch_answers_the_project_but_not_itself(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("from . import cuda\nsaw_gpu = cuda.is_available()\n")
    functions = "is_available = get_device_capability = get_device_properties = lambda *a: False\n"
    (tmp_path / "torch" / "cuda.py").write_text(functions)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setenv("WHEELFORGE_GPUS", "86,120")
    torch_hook.install()
    torch = importlib.import_module("torch")
    del sys.modules["torch"], sys.modules["torch.cuda"]

    assert torch.cuda.is_available() and not torch.saw_gpu
    assert torch.cuda.get_device_capability() == (8, 6)
    assert torch.cuda.get_device_capability("cuda:1") == (12, 0)
    properties = torch.cuda.get_device_properties(0)
    assert getattr(properties, "multi_processor_count", "the fallback") == "the fallback"
    with pytest.raises(RuntimeError, match="Found no NVIDIA driver"):
        _ = properties.total_memory
    monkeypatch.setenv("WHEELFORGE_GPUS", "")
    assert not torch.cuda.is_available()


ASKS_FOR_MORE = """
import ctypes
number = ctypes.c_long(132)
answer = ctypes.byref(number)
driver = ctypes.CDLL("libcuda.so.1")
assert driver.cuInit(0) == 0
for attribute in set(range(1, 140)) - {75, 76}:
    assert driver.cuDeviceGetAttribute(answer, attribute, 0) != 0, attribute
assert driver.cuDeviceTotalMem_v2(answer, 0) != 0 and driver.cuDriverGetVersion(answer) != 0
assert ctypes.CDLL("libnvidia-ml.so.1").nvmlSystemGetCudaDriverVersion_v2(answer) != 0
assert number.value == 132
assert driver.cuDeviceGetAttribute(answer, 75, 0) == 0 and number.value == 8
"""


@pytest.mark.toolchain
def test_the_driver_tells_compute_capabilities_alone(bench, tmp_path):
    Compiler(bench, tmp_path).run("python", "-c", ASKS_FOR_MORE)


ASKS = """
import ctypes
number = ctypes.c_int()
driver = ctypes.CDLL("libcuda.so")
assert driver.cuInit(0) == 0 and driver.cuLaunchKernel
assert driver.cuDeviceGetAttribute(ctypes.byref(number), 76, 1) == 0 and number.value == 6
nvml = ctypes.CDLL("libnvidia-ml.so.1")
assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetCount_v2(ctypes.byref(number)) == 0 and number.value == 2
assert subprocess.getoutput("nvidia-smi --query-gpu=compute_cap --format=csv,noheader") == "8.0\\n8.6"
assert subprocess.getoutput("__nvcc_device_query") == "80,86"
subprocess.check_call(["cmake", "-B", "probe", "-GNinja", "."])
"""
NATIVE = """
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES native)
project(tiny CUDA)
add_library(k OBJECT k.cu)
if(NOT CMAKE_CUDA_ARCHITECTURES_NATIVE STREQUAL "80-real;86-real")
  message(FATAL_ERROR "native is ${CMAKE_CUDA_ARCHITECTURES_NATIVE}")
endif()
"""
SEES_NO_SIMULATED_GPU = """
import os, subprocess, sys
assert "_wheelforge_gpus" not in sys.modules and "sm_80" not in subprocess.getoutput("nvidia-smi -L")
assert not {"WHEELFORGE_GPUS", "CUDA_VISIBLE_DEVICES"} & set(os.environ)
"""


@pytest.mark.toolchain
@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_build_sees_simulated_gpus_and_its_wheel_does_not(tiny, engine):
    tiny.write("matrix.yaml", "cuda: 13.0\npython: 3.12\nsm: [80, 86]\ntest: python -c 'import tiny'\n")
    tiny.write("CMakeLists.txt", NATIVE)
    tiny.write("tiny/__init__.py", SEES_NO_SIMULATED_GPU)
    tiny.setup(before=ASKS)
    tiny.build(engine=engine).passed()
