"""Which builds of a bundle a partly known machine may get, and the drivers that each build needs."""

from collections.abc import Iterable, Sequence

from wheelforge.binary.inventory import Fatbin, Inventory
from wheelforge.check.driver_needs import driver_calls, driver_need
from wheelforge.cuda import Gpu, Target, Toolkit
from wheelforge.cuda.toolkit import KNOWN_TOOLKITS
from wheelforge.plan.question import Question
from wheelforge.wheel.build_map import ANY_DRIVER, Build, BuildMap


def builds_for(bundle: BuildMap, gpu: Gpu, driver: int | None) -> list[Build]:
    """List the builds that this GPU may get with this driver, or with any. It is empty if none runs."""
    if bundle.builds[0].torch:
        return _for_any_torch(bundle.builds, gpu, _cuda_of(driver))
    picked = bundle.build_for(gpu, _cuda_of(driver))
    if picked is None:
        return []
    if driver is not None:
        return [picked]
    # An older driver gets an older build. It counts where that has machine code for the GPU.
    others = []
    for build in bundle.builds:
        if build.code_for(gpu, build.cuda) == "native" and bundle.build_for(gpu, build.cuda) is build:
            others.append(build)
    return [picked, *(build for build in others if build is not picked)]


def drivers_by_build(bundle: BuildMap, gpu: Gpu, asked: Question) -> dict[str, int | None]:
    """Map each build that the GPU may get, by name, to the oldest driver in question that gets it."""
    oldest = asked.policy.min_driver
    drivers = {build.name: oldest for build in builds_for(bundle, gpu, oldest)}
    if drivers and oldest and not asked.driver_is_exact:
        for toolkit in KNOWN_TOOLKITS:
            later = max(oldest, toolkit.release.ptx_driver)
            for build in builds_for(bundle, gpu, later):
                drivers.setdefault(build.name, later)
    return drivers


def _cuda_of(driver: int | None) -> Toolkit:
    """Return the newest CUDA that the driver supports."""
    if driver is None or driver > KNOWN_TOOLKITS[-1].release.ptx_driver:
        return ANY_DRIVER
    known = [toolkit for toolkit in KNOWN_TOOLKITS if toolkit.release.ptx_driver <= driver]
    older_major = 11 if driver >= Toolkit(11, 0).sass_driver else 10
    return max(known, default=Toolkit(older_major, 0))


def _for_any_torch(builds: Sequence[Build], gpu: Gpu, driver: Toolkit) -> list[Build]:
    """List each build whose torch could work on this machine, since the installed torch decides."""
    possible = []
    for build in builds:
        could_have_code = build.code_for(gpu) == "native" or build.cuda.compiles(Target(gpu.sm))
        if could_have_code and build.cuda.major <= driver.major:
            possible.append(build)
    return possible or [build for build in builds if build.code_for(gpu, driver)]


def drivers_by_target(
    inventory: Inventory, cuda: Toolkit, targets: Iterable[Target]
) -> dict[Target, Toolkit]:
    """Find the oldest CUDA that a driver must know, for each target that needs more than its major version.

    Compressed machine code does, and so does a library that links a later function of the driver.
    """
    calls = []
    fatbins: list[Fatbin] = []
    for binary in inventory.binaries:
        calls += [need.version for need in driver_calls(binary, inventory)]
        fatbins += [fatbin for fatbin in binary.fatbins if not fatbin.relocatable]
    drivers = {}
    for target in targets:
        driver = max([cuda.sass_driver, *calls, *(_need(fatbin, target, cuda) for fatbin in fatbins)])
        if driver > cuda.sass_driver:
            enough = (toolkit for toolkit in KNOWN_TOOLKITS if toolkit.release.ptx_driver >= driver)
            drivers[target] = next(enough, max(cuda, KNOWN_TOOLKITS[-1]))
    return drivers


def _need(fatbin: Fatbin, target: Target, cuda: Toolkit) -> int:
    """Return the oldest driver that loads this fatbin's machine code on the target's GPU, or 0."""
    versions = []
    for image in fatbin.images:
        runs = image.kind == "sass" and image.kernels and image.target and image.target.runs_on(target.gpu)
        if runs and (need := driver_need(image, cuda)):
            versions.append(need.version)
    return min(versions, default=0)
