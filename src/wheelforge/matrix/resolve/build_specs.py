"""Working out what one run of the project's build is given: variables, CMake definitions and flags."""

from collections.abc import Mapping, Sequence

from wheelforge.cuda import spelling
from wheelforge.cuda.spelling import Tags, Targets
from wheelforge.matrix.limits import ENTRY_SIZE, MAX_PLAN_SIZE
from wheelforge.matrix.located import Located, Span, flatten
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.resolve.modules import MODULE_VARIABLES, ModuleBuild, module_variable
from wheelforge.matrix.resolve.targets import tags_of
from wheelforge.matrix.syntax.condition import Point
from wheelforge.matrix.syntax.model import CellSettings, InputsSection, Matrix
from wheelforge.matrix.syntax.placeholders import Scope
from wheelforge.plan.cell import BuildSpec

VARIABLES = {
    "CUDAARCHS": "{sm_cmake}",
    "TORCH_CUDA_ARCH_LIST": "{sm_torch}",
    "WHEELFORGE_GENCODE": "{gencode}",
    "WHEELFORGE_TARGETS": "{targets}",
    "WHEELFORGE_SM": "{sm}",
}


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
    return BuildSpec(group, env, defines, tuple(flags), _config_settings(settings, group_scope, budget))


def _config_settings(settings: CellSettings, scope: Scope, budget: SizeBudget) -> tuple[str, ...]:
    """Fill in `config-settings`. Unknown placeholders stay, as backends have their own: `{wheel_tag}`."""
    return tuple(budget.fill(scope, setting.value) for setting in settings.config_settings)


def _module_variables(module: ModuleBuild) -> dict[str, str]:
    prefix = module_variable(module.name)
    variables = {prefix: "1" if module.targets else "0"}
    for suffix, template in MODULE_VARIABLES.items():
        variables[prefix + suffix] = template
    return variables


def _without_spans(mapping: Mapping[Located[str], Located[str]]) -> dict[str, str]:
    return {key.value: text.value for key, text in mapping.items()}
