"""Settings that a cell's toolkit, or the driver that it must run on, rules out."""

import re
from collections.abc import Iterator, Sequence

from wheelforge.cuda import Gpu, Toolkit
from wheelforge.cuda.selection import best_target
from wheelforge.cuda.toolkit import COMPRESSION_DRIVER, COMPRESSION_TOOLKIT
from wheelforge.matrix.located import Located, Span
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.syntax.model import Inputs
from wheelforge.plan.cell import CellCuda

_COMPRESS_MODE = re.compile(r"-compress-mode\b[= ]*(\w*)")


def check_compression(
    inputs: Inputs, cuda: Toolkit, min_driver: Located[int] | None, problems: Problems
) -> None:
    for mode, span in _compress_modes(inputs):
        if cuda < COMPRESSION_TOOLKIT:
            override = f'{{when: {{cuda: ">={COMPRESSION_TOOLKIT}"}}, nvcc-flags: [--compress-mode={mode}]}}'
            hint = f"It came with CUDA {COMPRESSION_TOOLKIT}. Move it to overrides:\n  {override}"
            problems.error(span, f"the nvcc of CUDA {cuda} has no --compress-mode", hint)
        elif mode in ("size", "balance") and min_driver and min_driver.value < COMPRESSION_DRIVER:
            needs = f"--compress-mode={mode} needs driver {COMPRESSION_DRIVER}"
            message = f"{needs}, but min-driver is {min_driver.value}"
            hint = f"Raise min-driver in line {min_driver.span.line}, or use --compress-mode=speed."
            problems.error(span, message, hint, unless_invalid=["overrides"])


def _compress_modes(inputs: Inputs) -> Iterator[tuple[str, Span]]:
    items = inputs.nvcc_flags
    texts = []
    for index, item in enumerate(items):
        flags = " ".join(item.value)
        # The mode may be the list's next item.
        if flags.endswith("mode") and index + 1 < len(items):
            flags = " ".join([flags, *items[index + 1].value])
        texts.append(Located(flags, item.span))
    for text in (*texts, *inputs.env.values(), *inputs.cmake_defines.values()):
        if found := _COMPRESS_MODE.search(text.value):
            yield found[1], text.span


def check_min_driver(cell: CellCuda, min_driver: Located[int], problems: Problems) -> None:
    cuda = cell.toolkit
    jit_gpu = _first_gpu_on_ptx(cell)
    if min_driver.value < cuda.sass_driver:
        what = f"CUDA {cuda}"
        needed = cuda.sass_driver
    elif jit_gpu and min_driver.value < cuda.release.ptx_driver:
        what = f"GPU {jit_gpu} runs PTX, which from CUDA {cuda}"
        needed = cuda.release.ptx_driver
    else:
        return
    override = f"{{when: {{cuda: {cuda}}}, check: {{min-driver: {needed}}}}}"
    problems.error(
        min_driver.span,
        f"{what} needs driver {needed}, but min-driver is {min_driver.value}",
        f"Raise it, or raise it for these cells alone under overrides:\n  {override}",
        unless_invalid=["overrides", "sm"],
    )


def _first_gpu_on_ptx(cell: CellCuda) -> Gpu | None:
    for promise in cell.gpus:
        target = best_target(cell.targets, promise.gpu, cell.stand_ins)
        if target and target.ptx:
            return promise.gpu
    return None


def check_gpus_have_driver(gpus: Sequence[Gpu], min_driver: Located[int], problems: Problems) -> None:
    """Newer GPUs may need more than `min-driver`. It is wrong only if no listed GPU works with it."""
    reasons = []
    for gpu in gpus:
        reason = gpu.why_not_with(min_driver.value)
        if not reason:
            return
        reasons.append(reason)
    if reasons:
        message = f"min-driver is {min_driver.value}, but no GPU under gpus has such a driver"
        hint = "\n".join([*reasons, "Write the oldest driver that one of them has."])
        problems.error(min_driver.span, message, hint, unless_invalid=["gpus", "overrides"])
