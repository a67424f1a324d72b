"""`launcher KIND COMPILER ARGUMENT...`, called by the toolchain's wrapper scripts."""

import os
import sys

from . import journal
from .options import source_files
from .settings import NESTED, Settings
from .steps import StepFailed


def main(kind: str, compiler: str, *words: str) -> int:
    # The gcc that nvcc calls must not come back here and wait for a second job slot.
    os.environ[NESTED] = "1"
    settings = Settings.load()
    if settings is None:  # No build is running.
        os.execv(compiler, [compiler, *words])
    if sources := source_files(words):
        settings.source = journal.stable_path(settings, sources[0])
    command = [compiler, *words]
    try:
        _run(kind, command, settings)
        returncode = 0
    except StepFailed as failure:
        sys.stderr.buffer.write(failure.output)
        returncode = failure.returncode
    journal.note_call(settings, words, failed=returncode != 0)
    return returncode


def _run(kind: str, command: list[str], settings: Settings) -> None:
    """Each kind is imported only for its own calls, since a build makes many."""
    if settings.share is not None:
        from .share import run_for_part

        if run_for_part(kind, command, settings):
            return
    if kind == "host":
        from .host import run_gcc

        run_gcc(command, settings)
    elif kind == "nvcc":
        from .nvcc import run_nvcc

        run_nvcc(command, settings)
    else:
        from .device_code import run_device_tool

        run_device_tool(command, settings)


sys.exit(main(*sys.argv[1:]))
