"""Build multi-architecture CUDA wheels, and prove which kernels run on which GPU."""
