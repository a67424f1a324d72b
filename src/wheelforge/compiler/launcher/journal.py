"""The journal: one line for each thing that wheelforge must know of a build's compiler calls.

| Event | Value |
|---|---|
| `reused`, `compiled`, `damaged` | The key of a cache entry |
| `succeeded`, `failed` | A call's sources and output, as JSON |
| `forced` | A call's sources, and its targets before and after `force-targets`, as JSON |
| `compared` | What a source loses on a forced target against the project's own, as JSON |
| `target-failed` | A source whose step for one target failed, and the project's own targets, as JSON |
| `targets-missing` | A source whose kernels lack targets of the cell, as JSON |
| `device-code` | The size and hash of a fatbin, cubin or PTX file that was made |
| `nvidia-code` | A linked static library of the toolkit, and the size and hash of a fatbin or cubin in it |
| `step` | With `--profile`: what one step took and made, as JSON |
| `cost` | A step's CPU seconds, whether they were spent now or when it was cached, and its source, as JSON |
| `unused-bindings` | A source that seems to need no `torch/extension.h`, as JSON |
| `examined` | In `tune`: a source's includes, the hashes of its own code, and lighter headers, as JSON |
| `cuda-file` | In a part: a CUDA file that any part could compile, as JSON |
| `share-compiled` | In a part: the names of CUDA files that it compiled |
| `placeholder-linked`, `-loaded`, `-run` | In a part: the CUDA files whose placeholders were so used |
"""

import json
import re
import resource
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from .options import OUTPUT, option_value, source_files
from .settings import PROJECT, SITE_PACKAGES, LauncherSettings

_NVIDIA_PROGRAMS = ("cudafe++", "cicc", "ptxas", "fatbinary", "nvlink", "nvcc")
_TORCH_EXTENSION_HEADER = f"{SITE_PACKAGES}/torch/include/torch/extension.h"
_NAMES_PYTHON = re.compile(rb"PYBIND11_|pybind11|\bpy::|\b_?Py[A-Z_]\w|THP[A-Z]|torch::python")


def note(settings: LauncherSettings, event: str, *values: str) -> None:
    """Append a line to the journal for each value."""
    lines = "".join(f"{event} {value}\n" for value in values)
    # One write, so that the lines of calls that run side by side do not mix.
    with Path(settings.journal).open("ab", buffering=0) as journal:
        journal.write(lines.encode())


def note_call(settings: LauncherSettings, words: Sequence[str], failed: bool) -> None:
    """Note that a call succeeded or failed, unless it only preprocesses or checks syntax."""
    if not {"-E", "-M", "-MM", "-fsyntax-only"}.isdisjoint(words):
        return
    output = option_value(words, *OUTPUT)
    call = {
        "sources": [settings.stable_path(source) for source in source_files(words)],
        "output": output and settings.stable_path(output),
        "folder": settings.stable(str(Path.cwd())),
    }
    note(settings, "failed" if failed else "succeeded", json.dumps(call))


def note_failed_target(settings: LauncherSettings, command: Sequence[str], own: Sequence[str]) -> None:
    """Note for which target the present source failed, if `command` was a step for one target."""
    step = _step_name(command) if command else None
    if step and (arch := _target(step, command)):
        note(settings, "target-failed", json.dumps({"source": settings.source, "arch": arch, "own": own}))


def note_cost(settings: LauncherSettings, seconds: float, is_cached: bool) -> None:
    """Note the CPU time of a step for the present source. That of a cached one was measured when it ran."""
    note(settings, "cost", json.dumps([settings.source, seconds, is_cached]))


def note_step(
    settings: LauncherSettings,
    command: Sequence[str],
    cwd: Path | None,
    started: float | None = None,
    usage: resource.struct_rusage | None = None,
) -> None:
    """Note a step's time, memory and output size for `--profile`. A cached step has no start and no usage."""
    step = _step_name(command)
    if step is None:
        return
    output = option_value(command, *OUTPUT, "--create", "--gen_c_file_name") or ""
    path = Path(cwd or "", output)
    now = time.time()
    fields = {
        "file": settings.source or path.name or Path(command[0]).name,
        "target": _target(step, command),
        "step": step,
        "cached": usage is None,
        "start": started or now,
        "seconds": now - (started or now),
        "cpu_seconds": usage.ru_utime + usage.ru_stime if usage else 0.0,
        "peak_memory": usage.ru_maxrss * 1024 if usage else 0,
        "bytes": path.stat().st_size if path.is_file() else 0,
    }
    note(settings, "step", json.dumps(fields))


def _step_name(command: Sequence[str]) -> str | None:
    """Name the kind of step, such as `cicc` or `link`. None for a query, such as `gcc --version`."""
    program = Path(command[0]).name
    if program in _NVIDIA_PROGRAMS:
        return program if len(command) > 2 else None
    if "-E" in command:
        return "preprocess"
    if "-c" in command or "-S" in command:
        return "gcc"
    return "link" if "-o" in command else None


def _target(step: str, command: Sequence[str]) -> str | None:
    """Return the step's architecture, such as `90a`. None for the host side, or a step for all targets."""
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


def note_unused_bindings(settings: LauncherSettings, files: Collection[str]) -> None:
    """Note the present source if its `files` include torch's Python bindings but use nothing of them."""
    if not any(file.endswith("/torch/extension.h") for file in files):  # Spares naming each file.
        return
    names = {settings.stable_path(file): file for file in files}
    if _TORCH_EXTENSION_HEADER not in names:
        return
    for name, file in names.items():
        if name.startswith(f"{PROJECT}/") and _NAMES_PYTHON.search(Path(file).read_bytes()):
            return
    note(settings, "unused-bindings", json.dumps(settings.source))
