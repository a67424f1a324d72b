"""With the wheel installed, on a machine with a Hopper GPU: `python -I compare.py`."""

import stable_abi
import torch

values = torch.randn(1000)
assert torch.equal(stable_abi.relu(values.cuda()).cpu(), values.relu())
print("relu agrees with the CPU; the driver's CUDA version is", stable_abi.driver_version())
