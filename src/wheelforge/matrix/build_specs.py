"""Working out what one run of the project's build is given: modules, variables, CMake definitions, flags."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from wheelforge.cuda import Gpu, Target, spelling
from wheelforge.cuda.spelling import Tags, Targets
from wheelforge.cuda.target import best_target
from wheelforge.matrix.gpus import PromisedGpus
from wheelforge.matrix.limits import ENTRY_SIZE, MAX_PLAN_SIZE
from wheelforge.matrix.located import Located, Span, distinct, flatten
from wheelforge.matrix.model import CellSettings, InputsSection, Matrix, ModuleSection
from wheelforge.matrix.point import Point, Scope
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.targets import Replacements, TargetWords, listed_targets, resolve_targets, tags_of
from wheelforge.plan.cell import BuildSpec, Module

MODULE_VARIABLES = {
    "_CUDAARCHS": "{sm_cmake}",
    "_TORCH_CUDA_ARCH_LIST": "{sm_torch}",
    "_GENCODE": "{gencode}",
    "_TARGETS": "{targets}",
}
VARIABLES = {
    "CUDAARCHS": "{sm_cmake}",
    "TORCH_CUDA_ARCH_LIST": "{sm_torch}",
    "WHEELFORGE_GENCODE": "{gencode}",
    "WHEELFORGE_TARGETS": "{targets}",
    "WHEELFORGE_SM": "{sm}",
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
        targets = {target for build in builds for target in build.targets}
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
            loaded = best_target(self.cell_targets, promise.gpu, self.promises.stand_ins)
            if not promise.jit and loaded in group:
                gpus.add(promise.gpu)
        return gpus


class SizeBudget:
    """Counts the size of all cells together, and stops planning at the limit.

    Placeholders, groups and lists multiply, so a small file could make a plan that fills the memory.
    """

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._size = 0

    def spend(self, entries: int, characters: int = 0) -> None:
        self._size += entries * ENTRY_SIZE + characters
        if self._size > MAX_PLAN_SIZE:
            message = f"the settings of all cells together pass {MAX_PLAN_SIZE:,} bytes"
            self._problems.fail(Span(), message, "Split the matrix.")

    def fill(self, scope: Scope, text: str) -> str:
        """Fill the placeholders of a text, and count the result."""
        filled = scope.fill(text)
        self.spend(1, len(filled))
        return filled

    def fill_all(self, scope: Scope, texts: Mapping[str, str]) -> dict[str, str]:
        return {name: self.fill(scope, text) for name, text in texts.items()}


def make_build_spec(
    matrix: Matrix,
    point: Point,
    group: Targets,
    tags: Tags,
    settings: CellSettings,
    modules: Sequence[ModuleBuild],
    budget: SizeBudget,
) -> BuildSpec:
    """Fill in the inputs of the build of one group of targets, from the settings and each module."""
    module_targets = [module.targets for module in modules]
    torch_lists, gencode_fix = spelling.torch((group, *module_targets))
    group_scope = Scope(point, group, tags, torch_lists[group])
    env = budget.fill_all(group_scope, VARIABLES)
    if point.torch:
        env["FORCE_CUDA"] = "1"
    if gencode_fix:
        env["WHEELFORGE_TORCH_GENCODE_FIX"] = gencode_fix

    # Later layers win. In a module's layer, placeholders stand for the module's targets.
    layers: list[tuple[InputsSection, Scope]] = [(settings, group_scope)]
    for module in modules:
        own_entries = module.section.sm or module.section.supports
        module_tags = tags_of(own_entries, matrix, point) if own_entries else tags
        scope = Scope(point, module.targets, module_tags, torch_lists[module.targets])
        env |= budget.fill_all(scope, _module_variables(module))
        if module.inputs:
            layers.append((module.inputs, scope))

    defines: dict[str, str] = {}
    flags = []
    for inputs, scope in layers:
        env |= budget.fill_all(scope, _without_spans(inputs.env))
        defines |= budget.fill_all(scope, _without_spans(inputs.cmake_defines))
        for flag in flatten(inputs.nvcc_flags):
            flags.append(budget.fill(scope, flag))
    # Unknown placeholders stay in these, as backends have their own: `{wheel_tag}`.
    config_settings = [budget.fill(group_scope, setting.value) for setting in settings.config_settings]
    return BuildSpec(group, env, defines, tuple(flags), tuple(config_settings))


def _module_variables(module: ModuleBuild) -> dict[str, str]:
    prefix = module_variable(module.name)
    variables = {prefix: "1" if module.targets else "0"}
    for suffix, template in MODULE_VARIABLES.items():
        variables[prefix + suffix] = template
    return variables


def _without_spans(mapping: Mapping[Located[str], Located[str]]) -> dict[str, str]:
    return {key.value: text.value for key, text in mapping.items()}
