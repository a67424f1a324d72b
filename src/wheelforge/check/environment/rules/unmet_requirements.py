"""The requirements between GPU packages must be met. All others are left to `pip check`."""

from collections.abc import Iterator

from wheelforge.check.environment.context import Blame, EnvironmentContext
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.requirements import Dependency, is_condas
from wheelforge.check.result import Finding, Severity
from wheelforge.check.vendor import is_nvidia_file, publishes
from wheelforge.cuda.libraries import is_named_for_gpus
from wheelforge.wheel.name import escape


def findings(context: EnvironmentContext) -> Iterator[Blame]:
    reported = set()
    for dependency in context.dependencies:
        key = (dependency.dependent, escape(dependency.requirement.name))
        if not dependency.is_met and key not in reported and (severity := _severity(context, dependency)):
            reported.add(key)
            yield dependency.dependent, _finding(context, dependency, severity)


def _severity(context: EnvironmentContext, dependency: Dependency) -> Severity | None:
    """Say how much an unmet requirement matters to the GPU. None if it does not."""
    supplier = dependency.supplier
    if dependency.extra:
        return _severity_in_extra(context, dependency)
    if supplier is None:
        # conda and containers have NVIDIA's libraries under other names, and the loader finds those.
        is_for_gpus = is_named_for_gpus(dependency.requirement.name)
        return "warning" if is_for_gpus and not is_condas(dependency.dependent) else None
    if supplier not in context.gpu_packages:
        if not is_named_for_gpus(supplier.name):
            return None
        return "error" if dependency.is_too_old else "warning"
    if _is_nvidias_library(context, supplier):
        return "warning" if _is_later_in_same_major(dependency) else "error"
    # Between two binaries a pin stands for an ABI. Python code often outlives its upper bound.
    return "error" if dependency.is_too_old or dependency.dependent in context.gpu_packages else "warning"


def _severity_in_extra(context: EnvironmentContext, dependency: Dependency) -> Severity | None:
    """Judge a requirement of an extra, which the user may or may not have asked for.

    Only a library of NVIDIA's that is too old counts: the package would load it either way.
    """
    supplier = dependency.supplier
    if supplier is None or not dependency.is_too_old or not _is_nvidias_library(context, supplier):
        return None
    siblings = [each for each in context.dependencies if each.dependent is dependency.dependent]
    if any(each.supplier is supplier and each.extra and each.is_met for each in siblings):
        return None  # Another extra allows this version.
    is_whole = all(each.supplier for each in siblings if each.extra == dependency.extra)
    return "error" if is_whole and dependency.dependent in context.gpu_packages else "warning"


def _is_nvidias_library(context: EnvironmentContext, distribution: Distribution) -> bool:
    """Whether it is the package of a library of NVIDIA's, and not one that holds a copy."""
    name = escape(distribution.name)
    if name.startswith("nvidia_"):
        return distribution in context.gpu_packages
    libraries = filter(is_nvidia_file, context.inventories[distribution].binaries)
    return any(publishes(name, binary.path.rpartition("/")[2]) for binary in libraries)


def _is_later_in_same_major(dependency: Dependency) -> bool:
    """Whether the version is a later one, with which NVIDIA keeps its libraries compatible."""
    bound = dependency.lower_bound
    if bound is None or dependency.version is None or dependency.is_too_old:
        return False
    return dependency.version.major == bound.major


def _finding(context: EnvironmentContext, dependency: Dependency, severity: Severity) -> Finding:
    dependent = dependency.dependent
    subject = f"its extra `{dependency.extra}`" if dependency.extra else "it"
    found = f"{dependency.supplier} is here" if dependency.supplier else "that is not here"
    lines = [f"{subject} requires {dependency}, but {found}"]
    if rival := _rival(context, dependency):
        lines.append(
            f"{rival.dependent} requires {rival}, so let the installer look for versions that agree:"
        )
        lines.append(context.install_command(dependent.name, rival.dependent.name, "--upgrade"))
    else:
        lines.append("Install what it requires:")
        lines.append(context.install_command(str(dependency)))
    facts = (escape(dependency.requirement.name),)
    return Finding("requirement-unmet", "\n".join(lines), severity, facts=facts)


def _rival(context: EnvironmentContext, dependency: Dependency) -> Dependency | None:
    """Find another distribution's requirement that the cure of this one would break."""
    bound = dependency.lower_bound
    if bound is None or dependency.supplier is None:
        return None
    for other in context.dependencies:
        is_binding = other.supplier is dependency.supplier and other.is_met and not other.extra
        if not is_binding or other.dependent is dependency.dependent:
            continue
        both = other.requirement.specifier & dependency.requirement.specifier
        if not any(both.contains(each, prereleases=True) for each in (bound, other.lower_bound or bound)):
            return other
    return None
