"""The GPUs that a cell promises: whether its targets reach them, and the fewest targets that would."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from wheelforge.cuda import Gpu, Target, Toolkit
from wheelforge.cuda.gpu import RENAMING
from wheelforge.cuda.target import best_target
from wheelforge.cuda.toolkit import KNOWN_TOOLKITS
from wheelforge.matrix.located import Span, value_of
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.resolve.targets import TargetWords, version_range
from wheelforge.matrix.syntax.condition import Point
from wheelforge.matrix.syntax.model import Matrix, TargetEntry
from wheelforge.matrix.syntax.values import TargetWord
from wheelforge.plan.cell import PromisedGpu

_KEYS_INVOLVED = ("sm", "gpus", "stand-ins", "sm-map", "ptx-fallback")


@dataclass(frozen=True)
class PromisedGpus:
    """What `gpus` and `stand-ins` say at one point of the matrix."""

    point: Point
    listed: Mapping[PromisedGpu, Span]
    """The entries of `gpus` that apply, the lowest GPU first."""
    stand_ins: Mapping[Gpu, Target]

    @classmethod
    def at(cls, matrix: Matrix, point: Point) -> "PromisedGpus":
        spans = {}
        for entry in matrix.gpus:
            if not entry.applies(point):
                continue
            jit = bool(value_of(entry.jit))
            for item in entry.gpus:
                for named in item.value:
                    spans[PromisedGpu(named.gpu, jit)] = item.span
        listed = {}
        for promise in sorted(spans, key=lambda promise: promise.gpu):
            # A GPU that is promised both ways is promised machine code.
            if not (promise.jit and PromisedGpu(promise.gpu) in spans):
                listed[promise] = spans[promise]
        stand_ins = {rule.gpu.value: rule.sm.value for rule in matrix.stand_ins if rule.applies(point)}
        return cls(point, listed, stand_ins)

    def for_cell(self, targets: Collection[Target]) -> tuple[PromisedGpu, ...]:
        """Return the cell's promises: the listed GPUs, or else those that the targets name."""
        if self.listed:
            return tuple(self.listed)
        machine_code = [target for target in targets if not target.ptx]
        promises = []
        for gpu in sorted({target.gpu for target in targets}):
            needs_jit = self._best(machine_code, gpu) is None
            promises.append(PromisedGpu(gpu, needs_jit))
        return tuple(promises)

    def derive_targets(self, ptx_fallback: bool) -> TargetWords:
        """Choose the fewest targets that keep the promises. `check` explains any that cannot be kept."""
        plain = _plain_targets(self.point.cuda)
        chosen = self._derive_machine_code(plain)
        if ptx_fallback and chosen:
            highest = max(chosen, key=lambda target: (not target.gpu.is_tegra, target))
            chosen[Target(highest.sm, ptx=True)] = chosen[highest]
        ptx_targets = [Target(target.sm, ptx=True) for target in plain if not target.gpu.is_tegra]
        for promise, span in self.listed.items():
            if not promise.jit or self._best(chosen, promise.gpu):
                continue
            if target := self._best(ptx_targets, promise.gpu):
                chosen[target] = span
        return {target: TargetWord(target.arch, (target,), (), span) for target, span in chosen.items()}

    def _derive_machine_code(self, candidates: Sequence[Target]) -> dict[Target, Span]:
        chosen: dict[Target, Span] = {}
        # Stand-ins leave no choice, so they go first. Then the lowest GPU left decides each next target.
        for promise in sorted(self.listed, key=lambda promise: promise.gpu not in self.stand_ins):
            if promise.jit or self._best(chosen, promise.gpu):
                continue
            target = self.stand_ins.get(promise.gpu) or self._best(candidates, promise.gpu)
            if target:
                chosen[target] = self.listed[promise]
        return chosen

    def check(self, targets: Collection[Target], entries: Sequence[TargetEntry], problems: Problems) -> None:
        """Report each listed GPU that the targets do not run on as promised."""
        where = f"CUDA {self.point.cuda}"
        if self.point.sm != "default":
            where += f" and the set {self.point.sm}"
        for promise, span in self.listed.items():
            best = self._best(targets, promise.gpu)
            if best is None:
                message = f"with {where}, no target runs on GPU {promise.gpu}"
            elif best.ptx and not promise.jit:
                message = f"with {where}, GPU {promise.gpu} runs only by compiling {best}"
            else:
                continue
            hint = "\n".join(self._hints(promise.gpu, best is not None, entries))
            problems.error(span, message, hint, unless_invalid=_KEYS_INVOLVED)

    def _hints(self, gpu: Gpu, by_jit: bool, entries: Sequence[TargetEntry]) -> Iterable[str]:
        renamed = gpu.other_number
        if renamed and self.point.cuda.compiles(Target(renamed.sm)):
            yield f"{RENAMING} With CUDA {self.point.cuda}, write {renamed}."
        targets_of_any_cell: list[Target] = []
        for entry in entries:
            for word in entry.words:
                targets_of_any_cell += word.targets
        unbuilt = self._best(targets_of_any_cell, gpu)
        if unbuilt and not unbuilt.ptx:
            yield f"{gpu} would run on the {unbuilt} code, which this cell does not build."
        supporting = [toolkit for toolkit in KNOWN_TOOLKITS if self._best(_plain_targets(toolkit), gpu)]
        if target := self._best(_plain_targets(self.point.cuda), gpu):
            yield f"Add {target.arch} to sm, or limit the promise with {{gpus: [{gpu}], when: CONDITION}}."
        elif supporting:
            yield f"CUDA {self.point.cuda} has no machine code for it. To promise it only elsewhere:"
            yield f'  {{gpus: [{gpu}], when: {{cuda: "{version_range(supporting)}"}}}}'
        else:
            yield "No CUDA release that wheelforge knows has machine code for it."
        if gpu.is_tegra:
            yield "A Tegra GPU is sure to run its own machine code only. Vouch for other code in stand-ins."
        if by_jit:
            yield f"To accept PTX, write {{gpus: [{gpu}], jit: true}}."

    def _best(self, targets: Iterable[Target], gpu: Gpu) -> Target | None:
        return best_target(targets, gpu, self.stand_ins)


def _plain_targets(cuda: Toolkit) -> list[Target]:
    """List a toolkit's machine-code targets without an `a` or `f` suffix."""
    return [Target(int(arch)) for arch in cuda.archs if arch.isdecimal()]
