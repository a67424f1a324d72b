"""The wheel must work with the driver that was asked about, and must not hold a copy of the driver."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelforge.binary.inventory import Binary
from wheelforge.check.context import CheckContext
from wheelforge.check.coverage.loading import union
from wheelforge.check.coverage.outcome import GpuOutcome
from wheelforge.check.driver_needs import DriverNeed, driver_calls, unmet
from wheelforge.check.result import Finding
from wheelforge.check.vendor import runtime_major
from wheelforge.cuda import Toolkit
from wheelforge.support.text import listed


def findings(context: CheckContext) -> Iterator[Finding]:
    for binary in context.inventory.binaries:
        if binary.is_driver:
            message = (
                "this is a copy of NVIDIA's driver library, libcuda\n"
                "It has to match the user's kernel module. "
                "Leave it out: auditwheel repair --exclude libcuda.so.1"
            )
            yield Finding("driver-bundled", message, binary=binary.path)
    if driver := context.question.policy.min_driver:
        yield from _too_old(context, driver)
        yield from _lacking_functions(context, driver)
        yield from _unknown_major(context, driver)


def needs(context: CheckContext) -> set[DriverNeed]:
    """Return the drivers needed by the code that would be loaded, and by what the libraries link."""
    found = set(_runtime_needs(context).values()).union(*_function_needs(context).values())
    for outcome in context.all_outcomes():
        found |= outcome.needs
    return found


def _runtime_needs(context: CheckContext) -> dict[str, DriverNeed]:
    by_path = {}
    for binary in context.inventory.binaries:
        if major := runtime_major(binary):
            driver = Toolkit(major, 0).sass_driver
            by_path[binary.path] = DriverNeed(driver, f"calls to the runtime of CUDA {major}")
    return by_path


def _too_old(context: CheckContext, driver: int) -> Iterator[Finding]:
    blocked: dict[str, list[GpuOutcome]] = defaultdict(list)
    needs_by_path: dict[str, set[DriverNeed]] = defaultdict(set)
    for outcome in context.all_outcomes():
        if outcome.blocked:
            blocked[outcome.component.binary.path].append(outcome)
            needs_by_path[outcome.component.binary.path] |= outcome.needs
    for path, need in _runtime_needs(context).items():
        needs_by_path[path].add(need)
    for path in sorted(needs_by_path):
        if too_new := unmet(needs_by_path[path], driver):
            gpus = tuple(dict.fromkeys(outcome.gpu for outcome in blocked[path]))
            kernels = union(outcome.blocked for outcome in blocked[path])
            where = f" on {listed(gpus)}" if gpus else ""
            yield Finding(
                "driver-too-old",
                _message(f"will not run{where}", driver, too_new, "loads"),
                binary=path,
                kernels=tuple(sorted(kernels)),
                gpus=gpus,
                facts=("code",),
                driver=too_new[0].version,
            )


def _message(failure: str, driver: int, too_new: Sequence[DriverNeed], verb: str) -> str:
    lines = [f"{failure} with driver {driver}: it needs driver {too_new[0].version} or later"]
    lines += [f"It holds {need.reason}, which driver {need.version} {verb}." for need in too_new]
    return "\n".join(lines)


def _unknown_major(context: CheckContext, driver: int) -> Iterator[Finding]:
    """Report code from an unknown major version of CUDA, for which nothing says what driver it needs."""
    for binary in context.inventory.binaries:
        newest = _newest_toolkit(binary)
        if newest and not newest.major_is_known and driver >= newest.sass_driver:
            message = (
                f"cannot tell whether driver {driver} loads this code\n"
                f"CUDA {newest.major} is newer than this wheelforge. Upgrade it, or ask about no driver."
            )
            yield Finding("undecoded", message, binary=binary.path, facts=("driver",))


def _newest_toolkit(binary: Binary) -> Toolkit | None:
    toolkits = {image.toolkit for image in binary.images if image.toolkit}
    if major := runtime_major(binary):
        toolkits.add(Toolkit(major, 0))
    return max(toolkits, default=None)


def _lacking_functions(context: CheckContext, driver: int) -> Iterator[Finding]:
    for path, calls in _function_needs(context).items():
        if too_new := unmet(calls, driver):
            message = _message("will not load", driver, too_new, "brought")
            needed = too_new[0].version
            yield Finding("driver-too-old", message, binary=path, facts=("functions",), driver=needed)


def _function_needs(context: CheckContext) -> dict[str, frozenset[DriverNeed]]:
    """Return what the libraries without kernels need of the driver. Outcomes cover those with kernels."""
    by_path = {}
    for library in context.libraries:
        path = library.binary.path
        calls = driver_calls(library.binary, context.inventory)
        if calls and path not in context.paths_with_kernels and _is_loaded(context, path):
            by_path[path] = calls
    return by_path


def _is_loaded(context: CheckContext, path: str) -> bool:
    """Whether a GPU in question loads the file. A split wheel loads a copy only on its group's GPUs."""
    if context.split is None or (group := context.split.build_of(path)) is None:
        return True
    return any(context.split.build_for(gpu) is group for gpu in context.outcomes)
