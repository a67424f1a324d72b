import torch  # noqa: F401 (loads the libraries that _C links)

from torch_extension._C import softplus

__all__ = ["softplus"]
