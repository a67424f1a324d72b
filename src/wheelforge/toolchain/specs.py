from wheelforge.cuda import Toolkit
from wheelforge.toolchain.conda import conda_subdir


def triplet(cpu: str) -> str:
    return f"{cpu}-conda-linux-gnu"


def compiler_specs(cuda: Toolkit, cpu: str) -> list[str]:
    subdir = conda_subdir(cpu)
    return [
        f"cuda-version={cuda}",
        *("cuda-nvcc", "cuda-cudart-dev", "cuda-cudart-static", "cuda-driver-dev"),
        f"gxx_{subdir}<{cuda.release.max_gcc + 1}",
        f"sysroot_{subdir}=2.28",
    ]
