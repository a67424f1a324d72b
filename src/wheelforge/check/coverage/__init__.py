"""Working out which kernels run on which GPU."""
