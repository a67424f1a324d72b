"""Whether a module is on in one build, and for which targets."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from wheelforge.cuda import Gpu, Target, spelling
from wheelforge.cuda.spelling import Targets
from wheelforge.cuda.target import best_target
from wheelforge.matrix.located import distinct
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.resolve.gpus import PromisedGpus
from wheelforge.matrix.resolve.targets import Replacements, TargetWords, listed_targets, resolve_targets
from wheelforge.matrix.syntax.model import InputsSection, ModuleSection
from wheelforge.plan.cell import Module

MODULE_VARIABLES = {
    "_CUDAARCHS": "{sm_cmake}",
    "_TORCH_CUDA_ARCH_LIST": "{sm_torch}",
    "_GENCODE": "{gencode}",
    "_TARGETS": "{targets}",
}


def module_variable(name: str) -> str:
    """Name the variable that tells the build whether a module is on."""
    return "WHEELFORGE_MODULE_" + re.sub(r"[.-]", "_", name).upper()


@dataclass(frozen=True)
class ModuleBuild:
    """A module in one build of a cell."""

    name: str
    section: ModuleSection
    targets: Targets
    """Empty where the module is off."""

    @property
    def inputs(self) -> InputsSection | None:
        return self.section if self.targets else self.section.otherwise


@dataclass(frozen=True)
class ModuleResolver:
    """Decides on the modules of one cell."""

    replacements: Replacements
    promises: PromisedGpus
    cell_targets: Targets
    problems: Problems

    def resolve(self, name: str, section: ModuleSection, group: Targets) -> ModuleBuild:
        """Choose a module's targets in the build of one group of the cell's targets."""
        point = self.promises.point
        if section.when and section.when.why_unmet(point):
            return ModuleBuild(name, section, targets=())
        if section.sm:
            wanted = listed_targets(section.sm, point)
        elif section.supports:
            wanted = self._choose_supported(listed_targets(section.supports, point), group)
        else:
            return ModuleBuild(name, section, group)
        targets = resolve_targets(wanted, self.replacements, point, self.problems)
        return ModuleBuild(name, section, tuple(targets))

    def summarise(self, builds: Sequence[ModuleBuild]) -> Module:
        """Sum up one module over all builds of the cell."""
        section = builds[0].section
        targets: set[Target] = set()
        for build in builds:
            targets.update(build.targets)
        return Module(
            name=builds[0].name,
            files=distinct(section.files),
            kernels=distinct(section.kernels),
            targets=tuple(sorted(targets)),
            off=None if targets else self._why_off(section),
        )

    def _why_off(self, section: ModuleSection) -> str:
        point = self.promises.point
        if section.when and (reason := section.when.why_unmet(point)):
            return reason
        if supported := listed_targets(section.supports, point):
            return f"supports {spelling.names(sorted(supported))}, which no GPU of this cell runs"
        reasons = []
        for entry in section.sm or section.supports:
            if entry.when and (reason := entry.when.why_unmet(point)):
                reasons.append(reason)
        return f"none of its targets applies: {'; '.join(dict.fromkeys(reasons))}"

    def _choose_supported(self, supported: TargetWords, group: Targets) -> TargetWords:
        chosen = {}
        for gpu in self._gpus_of(group):
            if best := self._best_for(gpu, supported):
                chosen[best] = supported[best]
        # Where the cell carries PTX for later GPUs, so does a module that has some to offer.
        supported_ptx = [target for target in supported if target.ptx]
        for target in group:
            if target.ptx and (best := self._best_for(target.gpu, supported_ptx)):
                chosen[best] = supported[best]
        return chosen

    def _best_for(self, gpu: Gpu, targets: Collection[Target]) -> Target | None:
        """Pick a GPU's best target. One that the toolkit cannot compile comes last, and is reported."""
        stand_ins = self.promises.stand_ins
        compilable = [target for target in targets if self.promises.point.cuda.compiles(target)]
        for candidates in (compilable, targets):
            best = best_target(candidates, gpu, stand_ins)
            if best is None and gpu in stand_ins:
                best = best_target(candidates, stand_ins[gpu].gpu, stand_ins)
            if best:
                return best
        return None

    def _gpus_of(self, group: Targets) -> set[Gpu]:
        """Find the GPUs that the group's targets name, and the promised ones that run its machine code."""
        gpus = {target.gpu for target in group}
        for promise in self.promises.listed:
            if (
                not promise.jit
                and best_target(self.cell_targets, promise.gpu, self.promises.stand_ins) in group
            ):
                gpus.add(promise.gpu)
        return gpus
