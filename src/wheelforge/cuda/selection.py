"""Which of several targets the driver loads."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from wheelforge.cuda.gpu import Gpu
from wheelforge.cuda.target import Target


def best_target(targets: Iterable[Target], gpu: Gpu, stand_ins: Mapping[Gpu, Target]) -> Target | None:
    """Return the target that the driver would load on this GPU. A GPU's stand-in counts as runnable on it."""
    return _best_target(tuple(targets), gpu, stand_ins.get(gpu))


@lru_cache(maxsize=4096)  # A large wheel has thousands of fatbins, and few lists of targets.
def _best_target(targets: tuple[Target, ...], gpu: Gpu, stand_in: Target | None) -> Target | None:
    runnable = [target for target in targets if target.runs_on(gpu) or target == stand_in]
    return max(runnable, key=lambda target: target.preference, default=None)
