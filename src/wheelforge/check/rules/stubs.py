"""A kernel that is empty, traps or only asserts on one target, and is real on another."""

from collections import defaultdict
from collections.abc import Iterator

from wheelforge.check.case import Case
from wheelforge.check.loading import NOTHING, union
from wheelforge.check.names import count, listed, name_some
from wheelforge.check.parts import Part, answers_for, demanded
from wheelforge.check.result import Finding, Severity
from wheelforge.cuda import Gpu, Target
from wheelforge.matrix.cell import best_target


def findings(case: Case) -> Iterator[Finding]:
    for part in case.own:
        alike: dict[tuple[frozenset[str], bool], set[Target]] = defaultdict(set)
        for target, places in in_use(case, part).items():
            required = case.required(union(places.values()))
            others = union(case.not_allowed(kernels, gpu) for gpu, kernels in places.items()) - required
            alike[required, True].add(target)
            alike[others, False].add(target)
        for (kernels, is_required), targets in alike.items():
            if kernels:
                severity: Severity = "error" if is_required or case.promise.policy.strict else "warning"
                message = (
                    f"{count(len(kernels), 'probable stub')} on {listed(sorted(targets))}"
                    f"{', where a real body is required' if is_required else ''}\n"
                    f"{name_some(kernels)}\n"
                    "There the body is empty, traps or only reports an error; on another target it is real."
                )
                names = tuple(sorted(kernels))
                yield Finding(
                    "stub", message, severity, part.binary.path, names, targets=tuple(sorted(targets))
                )


def in_use(case: Case, part: Part) -> dict[Target, dict[Gpu, frozenset[str]]]:
    """The stubs in the images that were asked for or would be loaded, by target and GPU."""
    promise = case.promise
    gpus = [gpu for gpu in case.gpus if answers_for(part, gpu, promise, case.split)]
    asked = demanded(part, promise)
    found: dict[Target, dict[Gpu, frozenset[str]]] = defaultdict(lambda: defaultdict(frozenset))
    for unit in (unit for unit in part.units if unit.stubs):
        places = [(best_target(unit.images, gpu, promise.stand_ins), gpu) for gpu in gpus]
        places += [
            (target, target.gpu) for target in (asked if promise.targets or promise.gpus else unit.images)
        ]
        for target, gpu in places:
            if target and (stubs := unit.stubs.get(target, NOTHING) & unit.kernels):
                found[target][gpu] |= stubs
    return found
