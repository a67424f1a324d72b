"""Writing the command that installs a build of torch for an environment's GPUs."""

from wheelforge.check.environment.context import EnvironmentContext
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.requirements import is_condas
from wheelforge.cuda import Gpu, Target, Toolkit
from wheelforge.cuda.torch import PUBLISHED, Published, published

_INDEX = "https://download.pytorch.org/whl"
_TURING = Gpu(75)


def torch_command(context: EnvironmentContext, torch: Distribution) -> str:
    """Write the command for a CUDA build of this release of torch, or else of the newest that suits."""
    if is_condas(torch):
        return f'conda install -c conda-forge "pytorch={torch.version}=cuda*"'
    version = torch.version.partition("+")[0]
    releases = [(version, published(version))]
    releases += [(f"{release}.*", builds) for release, builds in reversed(PUBLISHED.items())]
    for release, builds in releases:
        if builds and (toolkit := _best_toolkit(context, context.gpus[torch], builds)):
            # Without the first option, the installer takes the build that is there for good enough.
            options = ("--force-reinstall", "--index-url", f"{_INDEX}/{toolkit.tag}")
            return context.install_command(f"torch=={release}", *options)
    return context.install_command("torch", "--force-reinstall")


def _best_toolkit(context: EnvironmentContext, gpus: tuple[Gpu, ...], builds: Published) -> Toolkit | None:
    """Pick a build whose toolkit compiles for the GPUs, and if possible is of the other packages' CUDA."""
    cudas = (context.is_arm and builds.cuda_on_arm) or (builds.on_pypi, *reversed(builds.cuda))
    toolkits = list(map(Toolkit.parse, cudas))
    if any(gpu < _TURING for gpu in gpus):
        toolkits = [min(toolkits)]  # PyTorch keeps the old GPUs only in its build for the oldest CUDA.
    able = [each for each in toolkits if all(each.compiles(Target(gpu.sm)) for gpu in gpus)]
    return max(able, key=lambda each: each.major in context.runtime_majors, default=None)
