"""What one run of the project's build is given."""

from collections.abc import Mapping, Sequence

from wheelforge.cuda import spelling
from wheelforge.cuda.spelling import Tags, Targets
from wheelforge.matrix.located import Located, flatten
from wheelforge.matrix.resolve.budget import SizeBudget
from wheelforge.matrix.resolve.modules import MODULE_VARIABLES, ModuleBuild, module_variable
from wheelforge.matrix.resolve.targets import tags_of
from wheelforge.matrix.syntax.condition import Point
from wheelforge.matrix.syntax.model import Inputs, Matrix, Settings
from wheelforge.matrix.syntax.placeholders import Scope
from wheelforge.plan.cell import BuildSpec

VARIABLES = {
    "CUDAARCHS": "{sm_cmake}",
    "TORCH_CUDA_ARCH_LIST": "{sm_torch}",
    "WHEELFORGE_GENCODE": "{gencode}",
    "WHEELFORGE_TARGETS": "{targets}",
    "WHEELFORGE_SM": "{sm}",
}


def make_build_spec(
    matrix: Matrix,
    point: Point,
    group: Targets,
    tags: Tags,
    settings: Settings,
    modules: Sequence[ModuleBuild],
    budget: SizeBudget,
) -> BuildSpec:
    module_targets = [module.targets for module in modules]
    torch_lists, gencode_fix = spelling.torch((group, *module_targets))
    group_scope = Scope(point, group, tags, torch_lists[group])
    env = budget.fill_all(group_scope, VARIABLES)
    if point.torch:
        env["FORCE_CUDA"] = "1"
    if gencode_fix:
        env["WHEELFORGE_TORCH_GENCODE_FIX"] = gencode_fix

    # Later layers win. In a module's layer, placeholders stand for the module's targets.
    layers: list[tuple[Inputs, Scope]] = [(settings, group_scope)]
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
    return BuildSpec(group, env, defines, tuple(flags), fill_config_settings(settings, group_scope, budget))


def fill_config_settings(settings: Settings, scope: Scope, budget: SizeBudget) -> tuple[str, ...]:
    """Unknown placeholders stay, since backends have their own, as in `build-dir=build/{wheel_tag}`."""
    return tuple(budget.fill(scope, setting.value) for setting in settings.config_settings)


def _module_variables(module: ModuleBuild) -> dict[str, str]:
    prefix = module_variable(module.name)
    variables = {prefix: "1" if module.targets else "0"}
    for suffix, template in MODULE_VARIABLES.items():
        variables[prefix + suffix] = template
    return variables


def _without_spans(mapping: Mapping[Located[str], Located[str]]) -> dict[str, str]:
    return {key.value: text.value for key, text in mapping.items()}
