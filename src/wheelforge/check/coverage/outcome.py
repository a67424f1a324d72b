"""What becomes of each kernel on a GPU, and the verdict that follows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wheelforge.binary.inventory import Image
from wheelforge.check.coverage.components import Component
from wheelforge.check.coverage.loading import NOTHING, Unit, seems_stub, uncompilable
from wheelforge.check.driver_needs import DriverNeed, driver_need, unmet
from wheelforge.check.result import Coverage, GpuResult, Verdict
from wheelforge.check.vendor import runtime_major
from wheelforge.cuda import Gpu, Target, Toolkit
from wheelforge.cuda.selection import best_target
from wheelforge.cuda.toolkit import driver_for_ptx
from wheelforge.plan.question import Question


@dataclass(frozen=True)
class GpuOutcome:
    """One component on one GPU. A kernel that is in several fatbins fares as the worst of them."""

    component: Component
    gpu: Gpu
    loaded: frozenset[Target]
    """The targets of the images that the driver would pick."""
    absent: frozenset[str]
    blocked: frozenset[str]
    """There, but not for the driver that was asked about, or in a library that does not load."""
    unknown: frozenset[str]
    jit: frozenset[str]
    stubs: frozenset[str]
    hollow: frozenset[str]
    """Without a real body here, whether or not another target has one."""
    undecided: bool
    """Whether some code could not be judged, with or without known kernels."""
    any_runs: bool
    needs: frozenset[DriverNeed]
    set_aside: frozenset[str] = NOTHING
    """Those of `absent` that are specialised for other GPUs."""
    jit_set_aside: frozenset[str] = NOTHING
    is_for_others: bool = False
    """Whether the whole component is specialised for other GPUs."""

    @property
    def common(self) -> "GpuOutcome":
        """The outcome of the common code alone."""
        if not self.set_aside and not self.jit_set_aside:
            return self
        return replace(self, absent=self.absent - self.set_aside, jit=self.jit - self.jit_set_aside)


def outcome_of(component: Component, units: Sequence[Unit], gpu: Gpu, question: Question) -> GpuOutcome:
    """`units` are those of the component that this GPU needs."""
    runtime = runtime_major(component.binary)
    toolkit = Toolkit(runtime, 0) if runtime else question.cuda
    driver = question.policy.min_driver
    lacks_function = driver is not None and bool(unmet(component.driver_calls, driver))

    absent: set[str] = set()
    blocked: set[str] = set()
    unknown: set[str] = set()
    jit: set[str] = set()
    stubs: set[str] = set()
    hollow: set[str] = set()
    loaded: set[Target] = set()
    needs: set[DriverNeed] = set()
    undecided = False
    any_runs = False
    for unit in units:
        target = best_target(unit.images, gpu, question.stand_ins)
        if unit.may_hide_kernels or (target is None and _may_link_at_run_time(unit, gpu)):
            undecided = True
            unknown |= unit.kernels
            continue
        # One kernel that the driver cannot compile takes the whole image with it.
        if target is None or uncompilable(unit.images[target]):
            absent |= unit.kernels
            continue
        lacking = unit.lacking(target)
        absent |= lacking
        present = unit.kernels - lacking if lacking else unit.kernels
        if not present:
            continue

        image = unit.images[target]
        loaded.add(target)
        needs |= component.driver_calls
        need = driver_need(image, toolkit)
        if need:
            needs.add(need)

        is_too_new = driver and (lacks_function or (need and need.version > driver))
        if is_too_new or not component.is_linked:
            blocked |= present
        elif driver and (need is None or _has_unknown_isa(image)):
            undecided = True
            unknown |= present
        else:
            any_runs = True
            if target.ptx:
                jit |= present
            stubs |= present & unit.stubs.get(target, NOTHING)
            hollow |= present & seems_stub(image)
    if any_runs and component.oldest_lto and component.oldest_lto > gpu.sm:
        undecided = True  # What it would link at run time is not for this GPU.
    return GpuOutcome(
        component=component,
        gpu=gpu,
        loaded=frozenset(loaded),
        absent=frozenset(absent),
        blocked=frozenset(blocked),
        unknown=frozenset(unknown),
        jit=frozenset(jit),
        stubs=frozenset(stubs),
        hollow=frozenset(hollow),
        undecided=undecided,
        any_runs=any_runs,
        needs=frozenset(needs),
    )


def _may_link_at_run_time(unit: Unit, gpu: Gpu) -> bool:
    """LTO-IR runs only if the program links it at run time, which no file can show."""
    return any(image.target and image.target.sm <= gpu.sm for image in unit.undecoded)


def _has_unknown_isa(image: Image) -> bool:
    return image.ptx_isa is not None and not driver_for_ptx(image.ptx_isa)


def gpu_result(gpu: Gpu, outcomes: Sequence[GpuOutcome], *, incomplete: bool) -> GpuResult:
    """`incomplete` says that there may be kernels which were not seen."""
    by_binary = defaultdict(list)
    loaded: set[Target] = set()
    needs: set[DriverNeed] = set()
    for outcome in outcomes:
        by_binary[outcome.component.binary.path].append(outcome)
        loaded |= outcome.loaded
        needs |= outcome.needs

    coverages = []
    total = 0
    not_proved = 0
    for path, binary_outcomes in by_binary.items():
        coverage = _coverage(path, binary_outcomes)
        coverages.append(coverage)
        total += len(coverage.kernels)
        not_proved += len(coverage.missing) + len(coverage.unknown)
    return GpuResult(
        gpu=gpu,
        verdict=_verdict(outcomes, incomplete),
        kernels=total,
        running=total - not_proved,
        targets=tuple(sorted(loaded)),
        driver=max(needs).version if needs else None,
        coverage=tuple(coverages),
        common=_verdict([outcome.common for outcome in outcomes], incomplete),
    )


def _verdict(outcomes: Sequence[GpuOutcome], incomplete: bool) -> Verdict:
    """NVIDIA's vendored libraries can spoil a verdict, but only the project's own code can earn one."""
    own = [outcome for outcome in outcomes if not outcome.component.vendored]
    return _verdict_of(own, outcomes, incomplete)


def _verdict_of(own: Sequence[GpuOutcome], outcomes: Sequence[GpuOutcome], incomplete: bool) -> Verdict:
    if not any(outcome.any_runs for outcome in own):
        return "unknown" if incomplete or _any_undecided(own) else "none"
    if any(outcome.absent or outcome.blocked for outcome in outcomes):
        return "partial"
    if incomplete or _any_undecided(outcomes):
        return "unknown"
    if any(outcome.jit for outcome in outcomes):
        return "jit"
    return "native"


def _any_undecided(outcomes: Sequence[GpuOutcome]) -> bool:
    return any(outcome.undecided for outcome in outcomes)


def _coverage(binary: str, outcomes: Sequence[GpuOutcome]) -> Coverage:
    kernels = NOTHING
    missing = unknown = jit = stubs = set_aside = NOTHING
    for outcome in outcomes:
        # Most binaries are one component, whose set all GPUs then share without a copy.
        kernels = kernels | outcome.component.kernels if kernels else outcome.component.kernels
        missing |= outcome.absent | outcome.blocked
        unknown |= outcome.unknown
        jit |= outcome.jit
        stubs |= outcome.stubs
        set_aside |= outcome.set_aside
    damaged = bool(outcomes[0].component.binary.problems)
    common = [outcome.common for outcome in outcomes if not outcome.is_for_others]
    return Coverage(
        binary=binary,
        kernels=kernels,
        missing=missing,
        unknown=unknown - missing,
        jit=jit - missing,
        stubs=stubs - missing,
        verdict=_verdict_of(outcomes, outcomes, damaged),
        common=_verdict_of(common, common, damaged) if common else None,
        set_aside=set_aside,
    )
