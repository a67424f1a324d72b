"""GPUs as people and nvidia-smi name them."""

import pytest
from matrices import cell

from wheelforge.check.options import parse_gpu_option
from wheelforge.cuda import Gpu
from wheelforge.cuda.gpu import COMPILED_GPUS, KNOWN_GPUS
from wheelforge.cuda.toolkit import KNOWN_TOOLKITS
from wheelforge.support.errors import InputError

NAMES = {
    "Ampere": "8.0 8.6",
    "ada lovelace": "8.9",
    "Hopper Blackwell": "9.0 10.0 10.3 12.0 12.1",
    "H100 Blackwell": "9.0 10.0 10.3 12.0 12.1",
    "NVIDIA B200 Blackwell": "10.0",
    "Blackwell Ultra": "10.3",
    "DGXSpark": "12.1",
    "A100 RTX 4090 9.0": "8.0 8.9 9.0",
    "NVIDIA A100-SXM4-40GB MIG 1g.5gb": "8.0",
    "GPU 0: NVIDIA A100 80GB PCIe (UUID: GPU-5d5ba0d6-d33d-2b2c-524d-9e3d8d2b8a77)": "8.0",
    "GPU 0: NVIDIA H100 NVL (UUID: GPU-5d5b)\n  MIG 1g.12gb+me  Device  0: (UUID: MIG-c6d4)": "9.0",
    "GPU 0: A30 (UUID: GPU-5d5b) MIG 1c.2g.12gb Device 0: (UUID: MIG-GPU-5d5b/1/0) GPU 1: L4": "8.0 8.9",
    "name\nNVIDIA L4\nNVIDIA L40S\nTesla T4": "7.5 8.9",
    "NVIDIA A100-SXM...": "8.0",
    "NVIDIA_H100_80GB_HBM3": "9.0",
    "GRID A100D-40C": "8.0",
    "NVIDIA A10-24Q": "8.6",
    "NVIDIA A800 40GB Active": "8.0",
    "NVIDIA H20-3e": "9.0",
    "NVIDIA GH200 144G HBM3e": "9.0",
    "NVIDIA B300 SXM6 AC": "10.3",
    "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition": "12.0",
    "NVIDIA RTX PRO 500 Blackwell Generation Laptop GPU": "12.0",
    "NVIDIA GeForce RTX 5090 D v2": "12.0",
    "NVIDIA GeForce RTX 4090 D": "8.9",
    "NVIDIA RTX 4000 SFF Ada Generation": "8.9",
    "NVIDIA RTX 2000E Ada Generation": "8.9",
    "NVIDIA RTX 5880 Ada Generation": "8.9",
    "NVIDIA GeForce RTX 3050 A Laptop GPU": "8.9",
    "NVIDIA GeForce RTX 3050Ti Laptop GPU": "8.6",
    "NVIDIA GeForce RTX 2050": "8.6",
    "NVIDIA RTX A4500 Embedded GPU": "8.6",
    "NVIDIA RTX A400": "8.6",
    "NVIDIA GeForce RTX 2080 Super with Max-Q Design": "7.5",
    "Quadro RTX 5000": "7.5",
    "NVIDIA TITAN RTX": "7.5",
    "NVIDIA T1000 8GB": "7.5",
    "NVIDIA T4G": "7.5",
    "Tesla V100S-PCIE-32GB": "7.0",
    "Tesla V100-SXM2-32GB-LS": "7.0",
    "Quadro P4000": "6.1",
    "NVIDIA TITAN X (Pascal)": "6.1",
    "Orin (nvgpu)": "8.7",
    "NVIDIA Jetson AGX Orin Developer Kit": "8.7",
    "NVIDIA Thor": "11.0",
}


@pytest.mark.parametrize("name", NAMES)
def test_the_command_line_and_the_matrix_read_a_name_alike(name):
    assert " ".join(map(str, parse_gpu_option([name]))) == NAMES[name]
    quoted = name.replace("\n", "\\n")
    planned = cell(sm="compute_50", gpus=f'{{gpus: "{quoted}", jit: true}}')
    assert " ".join(str(promise.gpu) for promise in planned.gpus) == NAMES[name]


@pytest.mark.parametrize(
    "name", ["RTX 5000", "NVIDIA RTX 4000 ...", "NVIDIA GeForce RTX 30...", "NVIDIA", "H100 MI300", "name"]
)
def test_a_name_that_does_not_tell_the_gpu_is_refused(name):
    with pytest.raises(InputError, match="not a GPU"):
        parse_gpu_option([name])


def test_an_architecture_is_one_gpu_only_if_it_has_one():
    assert Gpu.parse("Hopper") == Gpu(90)
    with pytest.raises(InputError, match=r"8\.0, 8\.6"):
        Gpu.parse("Ampere")


def test_the_known_gpus_are_those_that_a_toolkit_compiles_for():
    compiled = {Gpu(int(arch.rstrip("af"))) for toolkit in KNOWN_TOOLKITS for arch in toolkit.archs}
    assert list(COMPILED_GPUS) == sorted(compiled)
    assert compiled - set(KNOWN_GPUS) == {Gpu(88)}
