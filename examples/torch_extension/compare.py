"""Launch the kernel and compare its result with the CPU's. Needs the wheel installed, and a GPU."""

import torch
from torch_extension import softplus

for dtype in (torch.float32, torch.float64):
    values = torch.linspace(-30, 30, 10_001, dtype=dtype)
    torch.testing.assert_close(softplus(values.cuda()).cpu(), torch.nn.functional.softplus(values))
print("softplus agrees with the CPU in float32 and float64")
