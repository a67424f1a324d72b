"""Checking the names that one key of the matrix gives and another uses: sets, axes, tags and modules."""

from collections.abc import Collection, Iterator

from wheelforge.matrix.located import Located, distinct
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.resolve.modules import MODULE_VARIABLES, module_variable
from wheelforge.matrix.syntax.fields import BaseSection
from wheelforge.matrix.syntax.hints import nearest, suggest
from wheelforge.matrix.syntax.model import Condition, Matrix, TargetEntry
from wheelforge.plan.cell import normal_label


def sections(value: object) -> Iterator[BaseSection]:
    """Yield every section within a value of the model."""
    if isinstance(value, BaseSection):
        yield value
        for name in value.model_fields_set:
            yield from sections(getattr(value, name))
    elif isinstance(value, dict):
        for child in value.values():
            yield from sections(child)
    elif isinstance(value, tuple):
        for child in value:
            yield from sections(child)


def check_references(matrix: Matrix, problems: Problems) -> None:
    """Report each name that is used but not declared, and each two that would collide."""
    # A dict keeps the order for hints, and finds a name quickly.
    sets = dict.fromkeys(distinct(matrix.sm) or ["default"])
    for section in sections(matrix):
        if isinstance(section, Condition):
            _check_condition(section, matrix, sets, problems)
        elif isinstance(section, TargetEntry):
            _check_tags(section, matrix.tag_spellings, problems)
    _check_distinct_sets(matrix, problems)
    _check_distinct_modules(matrix, problems)


def _check_condition(condition: Condition, matrix: Matrix, sets: Collection[str], problems: Problems) -> None:
    for item in condition.sm:
        name = item.value.text
        if name not in sets and "sm" not in problems.invalid_keys:
            hint = f"In a condition, sm names a set, not a target. {suggest(name, list(sets))}"
            problems.error(item.span, f"there is no SM set named {name!r}", hint)
    if condition.torch and not matrix.torch:
        hint = "Add one, as in torch: [2.11], or remove this."
        problems.error(
            condition.torch[0].span, "the matrix has no torch axis", hint, unless_invalid=["torch"]
        )


def _check_tags(entry: TargetEntry, declared: Collection[str], problems: Problems) -> None:
    if "tags" in problems.invalid_keys:
        return
    for word in entry.words:
        for tag in word.tags:
            if tag.lower() in declared:
                continue
            guess = nearest(tag, ["ptx", *declared])
            hint = f"Did you mean +{guess}? " if guess else ""
            hint += "If the project knows this tag, list it under tags."
            problems.error(word.span, f"the tag {tag!r} is not declared", hint)


def _check_distinct_sets(matrix: Matrix, problems: Problems) -> None:
    seen: dict[str, Located[str]] = {}
    for name in matrix.sm:
        first = seen.setdefault(normal_label(name.value), name)
        if first is not name:
            hint = (
                "Version labels ignore letter case and leading zeros, and take . _ - for one. Rename a set."
            )
            problems.error(name.span, f"the sets {first.value} and {name.value} would get one label", hint)


def _check_distinct_modules(matrix: Matrix, problems: Problems) -> None:
    seen: dict[str, Located[str]] = {}
    for name in matrix.modules:
        for suffix in ("", *MODULE_VARIABLES):
            variable = module_variable(name.value) + suffix
            first = seen.setdefault(variable, name)
            if first is not name:
                message = f"the modules {first.value} and {name.value} would share {variable}"
                problems.error(name.span, message, "Rename one.")
                break
