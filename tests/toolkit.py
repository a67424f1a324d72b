"""Real CUDA toolchains for tests, from the same cache that builds use."""

import functools
import subprocess

from wheelforge.cuda import Toolkit
from wheelforge.platform import build_platform
from wheelforge.toolchain.conda import unlocked_environment
from wheelforge.toolchain.specs import compiler_specs


@functools.cache
def prefix(cuda):
    return unlocked_environment([*compiler_specs(Toolkit.parse(cuda), build_platform()), "cuda-cuobjdump"])


def tool(cuda, name):
    """A CUDA program (nvcc, ptxas, cuobjdump) or one of gcc's (gcc, g++, ar, objcopy)."""
    plain = prefix(cuda) / "bin" / name
    return plain if plain.exists() else plain.with_name(f"{build_platform().triplet}-{name}")


def toolchain_env(cuda):
    return {"PATH": f"{prefix(cuda)}/bin:/usr/bin:/bin", "NVCC_PREPEND_FLAGS": f"-ccbin={tool(cuda, 'g++')}"}


def nvcc(cuda, *args, cwd=None):
    command = [tool(cuda, "nvcc"), *map(str, args)]
    done = subprocess.run(command, cwd=cwd, env=toolchain_env(cuda), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
