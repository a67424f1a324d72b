extends: base-torch.yaml
project: {pypi: grouped-gemm==0.3.0}
build-overrides: [torch]  # The project asks for torch<2.8.
gcc: 14  # gcc 15 refuses its copy of CUTLASS.
