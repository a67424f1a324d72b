"""What one run of the project's build is given."""

from collections.abc import Mapping, Sequence

from wheelforge.matrix import spelling
from wheelforge.matrix.cell import Variant
from wheelforge.matrix.condition import Point
from wheelforge.matrix.limits import MAX_TEXT
from wheelforge.matrix.model import Inputs, Matrix
from wheelforge.matrix.modules import MODULE_VARIABLES, Part, module_variable
from wheelforge.matrix.placeholders import Scope
from wheelforge.matrix.problems import Problems, Span
from wheelforge.matrix.spelling import Tags, Targets
from wheelforge.matrix.targets import tags_of

VARIABLES = {
    "CUDAARCHS": "{sm_cmake}",
    "TORCH_CUDA_ARCH_LIST": "{sm_torch}",
    "WHEELFORGE_GENCODE": "{gencode}",
    "WHEELFORGE_TARGETS": "{targets}",
    "WHEELFORGE_SM": "{sm}",
}


def inputs_in_force(settings: Inputs, parts: Sequence[Part]) -> list[tuple[Inputs, Part | None]]:
    """Each set of inputs that applies, the weakest first, with the module whose targets it speaks of."""
    layers: list[tuple[Inputs, Part | None]] = [(settings, None)]
    for part in parts:
        _, module, targets = part
        if inputs := module if targets else module.otherwise:
            layers.append((inputs, part))
    return layers


class VariantMaker:
    """Fills in placeholders, and keeps count of the text that this makes over the whole plan."""

    def __init__(self, matrix: Matrix, problems: Problems) -> None:
        self._matrix = matrix
        self._problems = problems
        self._characters = 0

    def make(
        self, point: Point, group: Targets, tags: Tags, settings: Inputs, parts: Sequence[Part]
    ) -> Variant:
        torch_lists, fixes = spelling.torch((group, *(targets for _, _, targets in parts)))
        scopes: dict[str | None, Scope] = {None: Scope(point, group, tags, torch_lists[group])}
        env = self._fill_all(scopes[None], VARIABLES)
        if point.torch:
            env["FORCE_CUDA"] = "1"
        if fixes:
            env["WHEELFORGE_TORCH_GENCODE_FIX"] = fixes
        for name, module, targets in parts:
            own = module.sm or module.supports
            own_tags = tags_of(own, self._matrix, point) if own else tags
            scopes[name] = Scope(point, targets, own_tags, torch_lists[targets])
            prefix = module_variable(name)
            env[prefix] = "1" if targets else "0"
            env |= self._fill_all(
                scopes[name], {prefix + key: text for key, text in MODULE_VARIABLES.items()}
            )
        defines: dict[str, str] = {}
        flags: list[str] = []
        for inputs, part in inputs_in_force(settings, parts):
            scope = scopes[part[0] if part else None]
            env |= self._fill_all(scope, {key.value: text.value for key, text in inputs.env.items()})
            defines |= self._fill_all(
                scope, {key.value: text.value for key, text in inputs.cmake_defines.items()}
            )
            flags += [self.fill(scope, flag) for item in inputs.nvcc_flags for flag in item.value]
        return Variant(group, env, defines, tuple(flags))

    def fill(self, scope: Scope, text: str) -> str:
        filled = scope.fill(text)
        self._characters += len(filled)
        if self._characters > MAX_TEXT:
            message = f"the variables of all cells together pass {MAX_TEXT:,} characters"
            self._problems.fail(Span(), message, "Split the matrix.")
        return filled

    def _fill_all(self, scope: Scope, texts: Mapping[str, str]) -> dict[str, str]:
        return {name: self.fill(scope, text) for name, text in texts.items()}
