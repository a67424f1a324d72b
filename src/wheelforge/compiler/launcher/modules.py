"""Whether a compile belongs to a module of the matrix that has targets of its own.

A module names files of the wheel or kernels, and neither exists yet. So this is judged from the call. A wrong
guess cannot pass: the check holds the finished wheel to each module's targets.
"""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from .options import source_files
from .settings import Module
from .target_flags import arch_of

_TORCH_EXTENSION = re.compile(r"-DTORCH_EXTENSION_NAME=(\w+)")
# Where CMake and Meson put the objects of one library.
_OBJECT_FOLDER = re.compile(r"CMakeFiles/([^/]+)\.dir/|([^/.]+)[^/]*\.so\.p/")
_KERNEL = re.compile(r"__global__[^;{]*?\b(?!__)(\w+)\s*\([^;{]*\{")


def claiming_module(
    modules: Mapping[str, Module], words: Sequence[str], targets: Sequence[str]
) -> str | None:
    for name, module in modules.items():
        if _claims(module, words, targets):
            return name
    return None


def _claims(module: Module, words: Sequence[str], targets: Sequence[str]) -> bool:
    if module["kernels"]:
        if kernels := _kernels_in_sources(words):
            return any(_matches_kernel(kernel, module) for kernel in kernels)
    else:
        for word in words:
            if extension := _TORCH_EXTENSION.fullmatch(word):
                return _matches_file(extension[1], module)
        for word in words:
            # A mismatch tells nothing: the objects may be a static library that the module links.
            folder = _OBJECT_FOLDER.search(word)
            if folder and _matches_file(folder[1] or folder[2], module):
                return True
    machine_code = [target for target in targets if target.startswith("sm_")]
    return set(map(arch_of, machine_code or targets)) <= set(map(arch_of, module["targets"]))


def _kernels_in_sources(words: Sequence[str]) -> list[str]:
    kernels = []
    for source in map(Path, source_files(words)):
        if source.is_file():
            kernels += _KERNEL.findall(source.read_text(errors="replace"))
    return kernels


def _matches_kernel(kernel: str, module: Module) -> bool:
    for pattern in module["kernels"]:
        # The source shows neither a kernel's namespace nor its template arguments.
        bare_pattern = pattern.partition("<")[0].rpartition("::")[2]
        if fnmatchcase(kernel, bare_pattern):
            return True
    return False


def _matches_file(library: str, module: Module) -> bool:
    for pattern in module["files"]:
        stem_pattern = pattern.rpartition("/")[2].partition(".")[0]
        # `hopper/*` tells files apart by their folder, which the call does not show.
        if stem_pattern.strip("*") and any(fnmatchcase(n, stem_pattern) for n in (library, f"lib{library}")):
            return True
    return False
