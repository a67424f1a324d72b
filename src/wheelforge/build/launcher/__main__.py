"""`launcher KIND COMPILER ARGUMENT...`, called by the toolchain's wrapper scripts."""

import os
import sys
from pathlib import Path

from .host import compile_host
from .nvcc import compile_cuda
from .settings import Settings
from .steps import StepFailed, run_directly
from .targets import with_cell_targets


def main(kind: str, compiler: str, *words: str) -> int:
    settings = Settings.load()
    # The gcc that nvcc calls must not come back here and wait for a second job slot.
    os.environ["WHEELFORGE_NESTED"] = "1"
    if kind == "nvcc":
        command = [compiler, *with_cell_targets(words, os.environ), *settings.prefix_maps("-Xcompiler=")]
    else:
        command = [compiler, *words, *settings.prefix_maps("")]
    # CMake's probes read the compiler's own chatter, and have random names.
    probing = any(
        part in word for word in (str(Path.cwd()), *words) for part in ("CMakeScratch", "CompilerId")
    )
    cached = compile_cuda if kind == "nvcc" else compile_host
    try:
        if probing or not cached(command, settings):
            return run_directly(command, settings)
    except StepFailed as failure:
        sys.stderr.buffer.write(failure.output)
        return failure.returncode
    return 0


sys.exit(main(*sys.argv[1:]))
