"""A GPU that was asked about must exist with the named driver, and beside the CPU that the file is for."""

from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.result import Finding
from wheelforge.support.text import listed


def findings(context: CheckContext) -> Iterator[Finding]:
    driver = context.question.policy.min_driver
    if driver and context.question.driver_is_named:
        yield from _gpus_without_driver(context, driver)
    yield from _gpus_with_another_cpu(context)


def _gpus_without_driver(context: CheckContext, driver: int) -> Iterator[Finding]:
    # Where no GPU was named, one that has this driver is enough.
    if not context.question.named_gpus and not all(gpu.is_newer_than(driver) for gpu in context.outcomes):
        return
    reasons = {}
    for gpu in context.outcomes:
        if reason := gpu.why_not_with(driver):
            reasons[gpu] = reason
    if reasons:
        lines = [
            f"there is no driver {driver} for {listed(reasons)}",
            *reasons.values(),
            "No wheel can change that. Ask about each GPU with a driver that it has.",
        ]
        yield Finding("gpu-driver", "\n".join(lines), gpus=tuple(reasons), facts=(f"driver {driver}",))


def _gpus_with_another_cpu(context: CheckContext) -> Iterator[Finding]:
    with_arm = [named for named in context.question.named_gpus if named.needs_arm]
    if with_arm and (built_for := _other_than_arm(context)):
        message = (
            f"this file is for {built_for}, and there is always an Arm CPU beside "
            f"{listed(dict.fromkeys(named.name for named in with_arm))}\nCheck the aarch64 build instead."
        )
        yield Finding("gpu-cpu", message, gpus=tuple(sorted({named.gpu for named in with_arm})))


def _other_than_arm(context: CheckContext) -> str | None:
    """Name the platform that the file is for, if that rules out Arm. Bare device code suits any CPU."""
    platforms = context.wheel.name.platforms if context.wheel else ("any",)
    if not any(platform.endswith(("any", "aarch64", "arm64")) for platform in platforms):
        return listed(platforms)
    machines = {component.binary.machine for component in context.own_components if component.binary.machine}
    if machines and "aarch64" not in machines:
        return listed(sorted(machines))
    return None
