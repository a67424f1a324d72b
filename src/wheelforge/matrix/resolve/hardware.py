"""Checking a cell against the machines that it is for: their drivers, and GPUs that need an Arm CPU."""

import re
from collections.abc import Iterator, Mapping, Sequence

from wheelforge.cuda import Gpu, Toolkit
from wheelforge.cuda.target import best_target
from wheelforge.cuda.toolkit import COMPRESSION_DRIVER, COMPRESSION_TOOLKIT
from wheelforge.matrix.located import Located, Span
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.syntax.model import InputsSection, Matrix
from wheelforge.plan.cell import Cell, CellCuda

_COMPRESS_MODE = re.compile(r"-compress-mode\b[= ]*(\w*)")

# From these releases on, the toolkit for Arm servers is the Jetson's too.
_SHARED_TOOLKITS = {Gpu(87): Toolkit(13, 2), Gpu(110): Toolkit(13, 0)}


def check_compression(
    inputs: InputsSection, cuda: Toolkit, min_driver: Located[int] | None, problems: Problems
) -> None:
    """Report a --compress-mode that the cell's nvcc lacks, or that its oldest driver cannot load."""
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


def _compress_modes(inputs: InputsSection) -> Iterator[tuple[str, Span]]:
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
    """Report a `min-driver` that is older than the cell's machine code, or its promised PTX, needs."""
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
    """Report a `min-driver` that no listed GPU works with. That some need a newer one is no error."""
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


def check_arm_gpus(matrix: Matrix, problems: Problems) -> None:
    """Warn of a GPU that comes with an Arm CPU, if the matrix has no Arm cell at all."""
    if "platform" in problems.invalid_keys or any(item.value.has_tegra_gpus for item in matrix.platform):
        return
    for item in matrix.named_gpus:
        if item.value.needs_arm:
            message = (
                f"{item.value.name} comes with an Arm CPU, and no cell is for one: add aarch64 to platform"
            )
            problems.warn(item.span, message)


def check_jetsons(cell: Cell, gpus: Mapping[Gpu, Span], problems: Problems) -> None:
    """Warn of a Jetson that the cell's toolkit does not serve. `gpus` are those promised or targeted."""
    if cell.toolkit is None or not cell.platform.has_tegra_gpus or cell.image_cuda:
        return
    for gpu, span in gpus.items():
        # With a stand-in, the user has vouched for this GPU already.
        if not gpu.is_tegra or gpu in cell.stand_ins:
            continue
        shared = _SHARED_TOOLKITS.get(gpu)
        if shared and cell.toolkit >= shared:
            continue
        hint = "name an image that has it, with image-cuda: true"
        if shared:
            hint += f", or use CUDA {shared} or later"
        problems.warn(
            span,
            f"GPU {gpu} ({gpu.products}) needs the Tegra toolkit, "
            f"and CUDA {cell.toolkit} is installed as it is for Arm servers: {hint}",
        )
