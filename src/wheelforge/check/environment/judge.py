"""Running the rules about a whole environment. A new one is a file in rules/ and an entry in `_RULES`."""

from collections import defaultdict
from collections.abc import Mapping

from wheelforge.binary.inventory import Inventory
from wheelforge.check.environment.context import EnvironmentContext
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.rules import cpu_framework, nvrtc, shared_files, unmet_requirements
from wheelforge.check.result import Finding
from wheelforge.plan.question import Question

_RULES = (cpu_framework, nvrtc, shared_files, unmet_requirements)


def judge_together(
    inventories: Mapping[Distribution, Inventory], questions: Mapping[Distribution, Question]
) -> dict[Distribution, list[Finding]]:
    """Return, for each distribution, the findings that it has because of the others."""
    gpus = {each: tuple(promised.gpu for promised in asked.gpus) for each, asked in questions.items()}
    context = EnvironmentContext(inventories, gpus)
    found: dict[Distribution, list[Finding]] = defaultdict(list)
    for rule in _RULES:
        for distribution, finding in rule.findings(context):
            found[distribution].append(finding)
    return found
