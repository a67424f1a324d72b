"""GPUs that come with an Arm CPU, and what a cell needs to serve them."""

from collections.abc import Mapping

from wheelforge.cuda import Gpu, Toolkit
from wheelforge.matrix.located import Span
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.syntax.model import Matrix
from wheelforge.plan.cell import Cell

# From these releases on, the toolkit for Arm servers is the Jetson's too.
_SHARED_TOOLKITS = {Gpu(87): Toolkit(13, 2), Gpu(110): Toolkit(13, 0)}


def check_arm_gpus(matrix: Matrix, problems: Problems) -> None:
    """A matrix for both CPUs may share one list of GPUs, so only one without Arm cells is warned."""
    if "platform" in problems.invalid_keys or any(item.value.has_tegra_gpus for item in matrix.platform):
        return
    for item in matrix.named_gpus:
        if item.value.needs_arm:
            message = (
                f"{item.value.name} comes with an Arm CPU, and no cell is for one: add aarch64 to platform"
            )
            problems.warn(item.span, message)


def check_jetsons(cell: Cell, gpus: Mapping[Gpu, Span], problems: Problems) -> None:
    """`gpus` are those that the cell promises or has targets for."""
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
