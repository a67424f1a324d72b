"""`launcher KIND COMPILER ARGUMENT...`, called by the toolchain's wrapper scripts."""

import os
import sys
from pathlib import Path

from .settings import Settings
from .steps import StepFailed, run_directly
from .targets import count_targets, with_cell_targets, without_threads


def main(kind: str, compiler: str, *words: str) -> int:
    settings = Settings.load()
    # The gcc that nvcc calls must not come back here and wait for a second job slot.
    os.environ["WHEELFORGE_NESTED"] = "1"
    if kind == "nvcc":
        for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"):
            os.environ[name] = " ".join(without_threads(os.environ.get(name, "").split(" ")))
        own = with_cell_targets(without_threads(words), os.environ)
        command = [compiler, *own, *settings.prefix_maps("-Xcompiler=")]
    else:
        command = [compiler, *words, *settings.prefix_maps("")]
    # CMake's probes read the compiler's own chatter, and have random names.
    probing = any(
        part in word for word in (str(Path.cwd()), *words) for part in ("CMakeScratch", "CompilerId")
    )
    try:
        if probing or not _cached(kind, command, settings):
            return run_directly(command, settings, 1 if probing else count_targets(command))
    except StepFailed as failure:
        sys.stderr.buffer.write(failure.output)
        return failure.returncode
    return 0


def _cached(kind: str, command: list[str], settings: Settings) -> bool:
    """Each is imported only for its own calls, since a build makes many."""
    if kind == "host":
        from .host import compile_host

        return compile_host(command, settings)
    from .nvcc import compile_cuda

    return compile_cuda(command, settings)


sys.exit(main(*sys.argv[1:]))
