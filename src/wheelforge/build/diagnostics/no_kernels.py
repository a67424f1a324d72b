"""Why a build compiled no kernels: most often, the project has a switch for them that is off."""

import json

from wheelforge.plan.cell import Cell
from wheelforge.project.init import switches
from wheelforge.project.init.files import read_tree
from wheelforge.project.sources.source_tree import SourceTree
from wheelforge.support.errors import BuildError


def made_pure_wheel(error: BuildError) -> bool:
    """Whether the build failed for giving a pure Python wheel. Both engines refuse one in these words."""
    return "a pure Python wheel" in str(error)


def switch_advice(source: SourceTree, cell: Cell) -> str:
    """Return lines to append to a message, with the project's switches that the matrix does not set."""
    tree = read_tree(source.root, source.subdirectory)
    variables = switches.variables_read(tree)
    settings = [*switches.environment(variables, cell.torch is not None), *switches.cmake_options(tree)]
    spec = cell.build_specs[0]
    entries: dict[str, list[str]] = {}
    for setting in settings:
        if setting.name not in spec.env and setting.name not in spec.cmake_defines:
            entries.setdefault(setting.key, []).append(f"{setting.name}: {json.dumps(setting.value)}")
    lines = [f"{key}: {{{', '.join(values)}}}" for key, values in entries.items()]
    if not spec.config_settings:
        lines += [f"{setting.key}: {json.dumps(setting.value)}" for setting in switches.config_settings(tree)]
    if not lines:
        return ""
    return "\n    ".join(["\n  The project has switches that the matrix does not set. Add:", *lines])
