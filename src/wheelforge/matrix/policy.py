"""Reading a policy file: the matrix's `gpus`, `stand-ins` and `check` on their own, also by package."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import ValidationError

from wheelforge.cuda import Gpu
from wheelforge.matrix.extends import read_bytes
from wheelforge.matrix.located import Located, flatten, value_of
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.resolve.build_specs import SizeBudget
from wheelforge.matrix.resolve.policy import policy_of
from wheelforge.matrix.syntax.document import parse
from wheelforge.matrix.syntax.fields import BaseSection, ListOf, NamedEntries, NonEmpty
from wheelforge.matrix.syntax.model import Check, FormatVersion, GpuEntry, StandIn
from wheelforge.matrix.syntax.read import refuse_newer_format, report_errors
from wheelforge.plan.cell import PromisedGpu
from wheelforge.plan.question import PackageEntry, PolicyFile, Question
from wheelforge.support.errors import InputError

_EXAMPLE = "A whole policy is one line:\n  gpus: [A100, H100]"


def _package_pattern(text: str) -> str:
    if not re.fullmatch(r"[\w.*?-]+", text):
        raise InputError(f"{text!r} is not a package's name: write it without a version, or a glob")
    return str(text)


class _RulesSection(BaseSection):
    gpus: NonEmpty[GpuEntry] = ()
    stand_ins: ListOf[StandIn] = ()
    check: Check | None = None


class _PolicySection(_RulesSection):
    version: FormatVersion | None = None
    packages: Annotated[Mapping[Located[str], _RulesSection], NamedEntries(_package_pattern)] = {}


def load_policy(path: Path) -> PolicyFile:
    """Read a policy file. Raises MatrixError with all of its problems."""
    try:
        data = read_bytes(path)
    except OSError as error:
        raise InputError(f"{path}: the policy cannot be read: {error.strerror}") from None
    root, problems = parse(path, data, example=_EXAMPLE)
    refuse_newer_format(root, problems)
    if "cuda" in root:
        problems.fail(
            root["cuda"].key_span or root.span, "this is a matrix, not a policy", "Name it with -m."
        )
    for key in list(root):
        if key.startswith("x-"):
            del root[key]
    try:
        section = _PolicySection.model_validate(root)
    except ValidationError as failure:
        report_errors(failure.errors(include_url=False), problems)
        problems.raise_if_any()
        raise
    packages = []
    for name, rules in section.packages.items():
        written = frozenset(rules.check.model_fields_set if rules.check else ())
        packages.append(PackageEntry(name.value, _question(rules, problems), written))
    policy_file = PolicyFile(_question(section, problems), tuple(packages))
    problems.raise_if_any()
    return policy_file


def _question(section: _RulesSection, problems: Problems) -> Question:
    for rule in (*section.gpus, *section.stand_ins):
        if rule.when:
            hint = "For some packages alone, write packages: {NAME: {gpus: ...}}."
            problems.error(rule.when.span, "a policy has no cells for when to choose from", hint)
    accepts_jit: dict[Gpu, bool] = {}
    for entry in section.gpus:
        for named in flatten(entry.gpus):
            # A GPU that is promised both ways is promised machine code.
            accepts_jit[named.gpu] = accepts_jit.get(named.gpu, True) and bool(value_of(entry.jit))
    return Question(
        gpus=tuple(PromisedGpu(gpu, accepts_jit[gpu]) for gpu in sorted(accepts_jit)),
        stand_ins={rule.gpu.value: rule.sm.value for rule in section.stand_ins},
        policy=policy_of(section.check, SizeBudget(problems)),
    )
