"""For `build --profile`: noting what each step took and made."""

import json
import re
import resource
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import journal
from .options import option_value
from .settings import PROJECT, SITE_PACKAGES, Settings

_NVIDIA_PROGRAMS = ("cudafe++", "cicc", "ptxas", "fatbinary", "nvlink", "nvcc")
_TORCH_EXTENSION_HEADER = f"{SITE_PACKAGES}/torch/include/torch/extension.h"
_NAMES_PYTHON = re.compile(rb"PYBIND11_|pybind11|\bpy::|\b_?Py[A-Z_]\w|THP[A-Z]|torch::python")


def note_step(
    settings: Settings,
    command: Sequence[str],
    cwd: Path | None,
    started: float | None = None,
    usage: resource.struct_rusage | None = None,
) -> None:
    """Without a start and a usage, the step came from the cache."""
    step = _step_name(command)
    if step is None:
        return
    output = option_value(command, "-o", "--output-file", "--create", "--gen_c_file_name") or ""
    path = Path(cwd or "", output)
    now = time.time()
    fields = {
        "file": settings.source or path.name,
        "target": _target(step, command),
        "step": step,
        "cached": usage is None,
        "start": started or now,
        "seconds": now - (started or now),
        "cpu_seconds": usage.ru_utime + usage.ru_stime if usage else 0.0,
        "peak_memory": usage.ru_maxrss * 1024 if usage else 0,
        "bytes": path.stat().st_size if path.is_file() else 0,
    }
    journal.note(settings, "step", json.dumps(fields))


def _step_name(command: Sequence[str]) -> str | None:
    """None for a question, such as `gcc --version`."""
    program = Path(command[0]).name
    if program in _NVIDIA_PROGRAMS:
        return program if len(command) > 2 else None
    if "-E" in command:
        return "preprocess"
    if "-c" in command or "-S" in command:
        return "gcc"
    return "link" if "-o" in command else None


def _target(step: str, command: Sequence[str]) -> str | None:
    """Such as `90a`. None for a step of the host side, or one for all targets."""
    if step in ("cicc", "ptxas"):
        return (option_value(command, "-arch") or "").partition("_")[2] or None
    if step == "preprocess":
        # nvcc names the text after its target, where it has several.
        if named := re.search(r"\.compute_(\w+)\.cpp1\.ii$", option_value(command, "-o") or ""):
            return named[1]
        if number := option_value(command, "-D__CUDA_ARCH__"):
            suffix = "a" if option_value(command, "-D__CUDA_ARCH_SPECIFIC__") else ""
            is_family = option_value(command, "-D__CUDA_ARCH_FAMILY_SPECIFIC__")
            return number[:-1] + (suffix or ("f" if is_family else ""))
    return None


def note_unused_bindings(settings: Settings, files: Iterable[str]) -> None:
    """Given the files that a source reads: whether it includes torch's Python bindings and names none."""
    names = {journal.stable_path(settings, file): file for file in files}
    if _TORCH_EXTENSION_HEADER not in names:
        return
    for name, file in names.items():
        if name.startswith(f"{PROJECT}/") and _NAMES_PYTHON.search(Path(file).read_bytes()):
            return
    journal.note(settings, "unused-bindings", json.dumps(settings.source))
