"""From the `check` section to a cell's policy."""

from functools import lru_cache

from packaging.specifiers import SpecifierSet

from wheelforge.cuda import Gpu
from wheelforge.cuda.gpu import COMPILED_GPUS
from wheelforge.matrix.located import distinct, flatten, value_of
from wheelforge.matrix.resolve.build_specs import SizeBudget
from wheelforge.matrix.syntax.model import Allow, Check, Serves
from wheelforge.plan.cell import Allowance, Policy, Serving

_EVERY_GPU = SpecifierSet()


def policy_of(check: Check | None, budget: SizeBudget) -> Policy:
    if check is None:
        return Policy()
    allowances = []
    for allow in check.allow:
        allowances += _allowances(allow, budget)
    servings = []
    for serves in check.serves:
        gpus = _gpus_in(_gpu_ranges(serves))
        for files in distinct(serves.files):
            servings.append(Serving(files, gpus))
    return Policy(
        require=distinct(check.require),
        allow=tuple(allowances),
        serves=tuple(servings),
        max_size=value_of(check.max_size),
        min_driver=value_of(check.min_driver),
        strict=bool(value_of(check.strict)),
        kernels=value_of(check.kernels) is not False,
    )


def _allowances(rule: Allow, budget: SizeBudget) -> list[Allowance]:
    """Make an allowance for each pattern and each range of GPUs."""
    ranges = _gpu_ranges(rule) or (_EVERY_GPU,)
    budget.spend(len(rule.kernels) * len(ranges))
    allowances = []
    for kernels in distinct(rule.kernels):
        for gpus in ranges:
            allowances.append(Allowance(kernels, str(gpus), rule.why.value))
    return allowances


def _gpu_ranges(rule: Allow | Serves) -> tuple[SpecifierSet, ...]:
    return tuple(dict.fromkeys(flatten(rule.gpus)))


@lru_cache(maxsize=1024)
def _gpus_in(ranges: tuple[SpecifierSet, ...]) -> tuple[Gpu, ...]:
    gpus = []
    for gpu in COMPILED_GPUS:
        if any(str(gpu) in gpu_range for gpu_range in ranges):
            gpus.append(gpu)
    return tuple(gpus)
