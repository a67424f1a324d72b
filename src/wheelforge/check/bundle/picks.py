"""Which builds of a bundle a machine may get, where not all is known of that machine."""

from collections.abc import Sequence

from wheelforge.cuda import Gpu, Target, Toolkit
from wheelforge.cuda.toolkit import KNOWN_TOOLKITS
from wheelforge.plan.question import Question
from wheelforge.wheel.build_map import Build, BuildMap

_ANY_DRIVER = Toolkit(99, 0)


def builds_for(bundle: BuildMap, gpu: Gpu, driver: int | None) -> list[Build]:
    """Empty if the import would fail, or no kernel could run."""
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
    """The name of each build that the GPU may get, with the oldest driver in question that gets it."""
    oldest = asked.policy.min_driver
    drivers = {build.name: oldest for build in builds_for(bundle, gpu, oldest)}
    if drivers and oldest and not asked.driver_is_exact:
        for toolkit in KNOWN_TOOLKITS:
            later = max(oldest, toolkit.release.ptx_driver)
            for build in builds_for(bundle, gpu, later):
                drivers.setdefault(build.name, later)
    return drivers


def _cuda_of(driver: int | None) -> Toolkit:
    """The newest CUDA that the driver knows."""
    if driver is None or driver > KNOWN_TOOLKITS[-1].release.ptx_driver:
        return _ANY_DRIVER
    known = [toolkit for toolkit in KNOWN_TOOLKITS if toolkit.release.ptx_driver <= driver]
    older_major = 11 if driver >= Toolkit(11, 0).sass_driver else 10
    return max(known, default=Toolkit(older_major, 0))


def _for_any_torch(builds: Sequence[Build], gpu: Gpu, driver: Toolkit) -> list[Build]:
    """The installed torch decides, so each build counts whose torch could work on this machine."""
    possible = []
    for build in builds:
        could_have_code = build.code_for(gpu, _ANY_DRIVER) == "native" or build.cuda.compiles(Target(gpu.sm))
        if could_have_code and build.cuda.major <= driver.major:
            possible.append(build)
    return possible or [build for build in builds if build.code_for(gpu, driver)]
