extends: base-torch.yaml
project: {pypi: grouped-gemm==0.3.0}
build-overrides: [torch]  # The project asks for torch<2.8.
gcc: 14  # gcc 15 refuses its copy of CUTLASS.
env:
  GROUPED_GEMM_CUTLASS: "1"  # Otherwise it only calls cuBLAS, and has no kernels.
