"""Which targets an nvcc call gets: the project's own, or else the cell's."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence

from .forcing import WRITES_CUBIN, WRITES_PORTABLE_CODE, forced, portable_target, with_targets
from .settings import Settings
from .target_flags import TargetFlags, gencode_flags

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_ONE_TARGET_ONLY = frozenset({*WRITES_PORTABLE_CODE, *WRITES_CUBIN, "--version", "-V"})
_TORCH_FLAG = re.compile(r"-gencode=arch=compute_\w+,code=(\w+)")


def cell_targets() -> list[str]:
    return os.environ.get("WHEELFORGE_TARGETS", "").split()


def with_own_targets(words: Sequence[str]) -> list[str]:
    """Move the targets in nvcc's variables into the call's words."""
    return [*_take_targets_from(FLAG_VARIABLES[0]), *words, *_take_targets_from(FLAG_VARIABLES[1])]


def with_cell_targets(words: Sequence[str], settings: Settings) -> list[str]:
    """The call's new words."""
    words = with_own_targets(words)
    flags = TargetFlags(words)
    wanted = cell_targets()
    if not wanted:
        return words
    if any("CMakeCUDACompilerABI.cu" in word for word in words):
        # This probe tells the same for one target as for ten, and would run for every cell.
        return [*flags.other_words, *gencode_flags(wanted[:1])]
    identifies_compiler = any("CompilerId" in word for word in words)
    takes_one_target = identifies_compiler or not _ONE_TARGET_ONLY.isdisjoint(words)
    if not flags.are_given:
        return words if takes_one_target else with_targets(words, [], wanted)
    if flags.arch == "native" and not WRITES_PORTABLE_CODE.isdisjoint(words):
        return [*flags.other_words, f"-arch={portable_target([], wanted)}"]
    if flags.arch == "native" or (identifies_compiler and settings.force_targets):
        return with_targets(flags.other_words, [], wanted[:1] if takes_one_target else wanted)
    words = _respelt(words, json.loads(os.environ.get("WHEELFORGE_TORCH_GENCODE_FIX", "{}")))
    if settings.force_targets:
        return forced(TargetFlags(words), wanted, settings) or words
    return words


def _take_targets_from(variable: str) -> list[str]:
    value = os.environ.get(variable, "")
    if not TargetFlags(value.split()).are_given:
        return []
    os.environ[variable] = ""
    return shlex.split(value)


def _respelt(words: Sequence[str], exact: Mapping[str, str]) -> list[str]:
    """torch's variable has no spelling for `f` targets or PTX alone, so it was given the nearest one."""
    emitted = set()
    other_words = []
    for word in words:
        if flag := _TORCH_FLAG.fullmatch(word):
            emitted.add(flag[1])
        else:
            other_words.append(word)
    meant = exact.get(" ".join(sorted(emitted)))
    if meant is None:
        return list(words)
    return [*other_words, *gencode_flags(meant.split())]
