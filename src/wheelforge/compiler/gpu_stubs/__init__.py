"""What answers for the simulated GPUs: `nvidia-smi`, libcuda, NVML, and hooks for CMake and torch.

These files run inside a build, where wheelforge cannot be imported.
"""
