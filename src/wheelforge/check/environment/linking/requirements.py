"""What a distribution says that it needs."""

from packaging.requirements import InvalidRequirement, Requirement

from wheelforge.check.environment.distribution import Distribution
from wheelforge.wheel.name import escape


def requirements_on(name: str, distribution: Distribution) -> list[Requirement]:
    """List a distribution's requirements on another, also those in an extra or for another platform."""
    found = []
    for text in distribution.requires:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if escape(requirement.name) == escape(name):
            found.append(requirement)
    return found


def unmet_requirement(distribution: Distribution, supplier: Distribution) -> str | None:
    """Return the pin, such as `torch==2.9.0`, that the supplier's version does not satisfy, if any."""
    pins = [each for each in requirements_on(supplier.name, distribution) if each.specifier]
    if not pins or any(pin.specifier.contains(supplier.version, prereleases=True) for pin in pins):
        return None
    return f"{pins[0].name}{pins[0].specifier}"
