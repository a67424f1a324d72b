"""Giving nvcc the cell's targets where the project's command does not."""

import json
import re
from collections.abc import Mapping, Sequence

_NAMES_TARGETS = re.compile(
    r"-(gencode|arch|code|optf)\b|--(generate-code|gpu-architecture|gpu-code|options-file)"
)
_ONE_TARGET_ONLY = frozenset({"-ptx", "--ptx", "-cubin", "--cubin", "-E", "-M", "-MM", "--version", "-V"})
_TORCH_FLAG = re.compile(r"-gencode=arch=compute_\w+,code=(\w+)")


def with_cell_targets(words: Sequence[str], env: Mapping[str, str]) -> list[str]:
    given = [*words, *env.get("NVCC_PREPEND_FLAGS", "").split(), *env.get("NVCC_APPEND_FLAGS", "").split()]
    if any("CMakeCUDACompilerABI.cu" in word for word in words):
        # This probe tells the same for one target as for ten, and would run for every cell.
        later = [word for word in words if word.startswith("--generate-code=")][1:]
        return [word for word in words if word not in later]
    if any(_NAMES_TARGETS.match(word) for word in given):
        return _respelt(words, json.loads(env.get("WHEELFORGE_TORCH_GENCODE_FIX", "{}")))
    if _ONE_TARGET_ONLY & set(words) or any("CompilerId" in word for word in words):
        return list(words)
    return [*words, *_gencode(env.get("WHEELFORGE_TARGETS", "").split())]


def _respelt(words: Sequence[str], exact: Mapping[str, str]) -> list[str]:
    """torch's variable has no spelling for `f` targets or PTX alone, so it was given the nearest one."""
    emitted = " ".join(sorted({found[1] for word in words if (found := _TORCH_FLAG.fullmatch(word))}))
    if emitted not in exact:
        return list(words)
    return [*(word for word in words if not _TORCH_FLAG.fullmatch(word)), *_gencode(exact[emitted].split())]


def _gencode(targets: Sequence[str]) -> list[str]:
    return [f"-gencode=arch=compute_{target.partition('_')[2]},code={target}" for target in targets]
