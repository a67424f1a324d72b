import torch

from stable_abi._C import driver_version

__all__ = ["driver_version", "relu"]


def relu(values):
    result = values.clone(memory_format=torch.contiguous_format)
    torch.ops.stable_abi.relu_(result)
    return result
