"""Which build of a bundle suits this machine's torch, driver and GPUs."""

from __future__ import annotations

import os

from . import choice, machine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VARIABLE = "WHEELFORGE_BUNDLE"
_ANY_DRIVER = (99, 0)


def choose(bundle_map: Any) -> Any:
    builds = bundle_map["builds"]
    if name := os.environ.get(VARIABLE, "").strip().lower():
        builds = choice.builds_named(builds, name)
        if not builds:
            raise _nothing_fits(bundle_map, f"{VARIABLE}={name}", "Name one of those, or unset the variable.")
        if len(builds) == 1:
            machine.missing_library(builds[0]["libraries"])  # Finds those that lie in another folder.
            return builds[0]
    if builds[0]["torch"]:
        return _for_torch(bundle_map, builds)
    return _for_driver(bundle_map, builds)


def _for_torch(bundle_map: Any, builds: list[Any]) -> Any:
    found = "an environment without torch"
    if installed := machine.torch_build():
        version, cuda = installed
        release = choice.numbers(version)
        if cuda and (fitting := choice.builds_for_torch(builds, release, choice.numbers(cuda))):
            return _first_for_driver(bundle_map["project"], fitting)
        found = f"torch {version} for CUDA {cuda}" if cuda else f"torch {version} without CUDA"
        # The smallest change is another build of the same release.
        builds = [build for build in builds if choice.numbers(build["torch"])[:2] == release[:2]] or builds
    newest = max(builds, key=lambda build: (choice.numbers(build["torch"]), choice.numbers(build["cuda"])))
    tag = "cu" + newest["cuda"].replace(".", "")
    command = f"pip install torch=={newest['torch']}+{tag} --index-url https://download.pytorch.org/whl/{tag}"
    raise _nothing_fits(bundle_map, found, f"Install one of those builds of torch, such as: {command}")


def _first_for_driver(project: str, builds: list[Any]) -> Any:
    """Pass over builds that need a newer driver. Starting it takes time, so it is asked only if need be."""
    if len(builds) == 1 or not builds[0].get("drivers"):
        return builds[0]
    driver = machine.driver_cuda(project)
    return next((build for build in builds if choice.loads_all(build, driver)), builds[0])


def _for_driver(bundle_map: Any, builds: list[Any]) -> Any:
    project = bundle_map["project"]
    driver = machine.driver_cuda(project)
    gpus = machine.gpus(project)
    if gpus:
        found = f"a GPU of compute capability {choice.listed(gpus)} with a driver for CUDA {_dotted(driver)}"
        driver = driver if any(driver) else _ANY_DRIVER  # The GPU was named by hand.
        fitting = choice.builds_for_gpus(builds, gpus, driver)
        if not fitting:
            raise _nothing_fits(bundle_map, found, _way_to_run(builds, gpus))
    else:
        found = "a machine without a GPU" if any(driver) else "a machine without NVIDIA's driver"
        fitting = sorted(builds, key=lambda build: _preference(build, driver), reverse=True)

    missing = []
    for build in fitting:
        library = machine.missing_library(build["libraries"])
        if library is None:
            _warn_of_unserved(project, build, gpus, driver)
            return build
        missing.append(f"{build['name']} needs {library}")
    extra = f"cu{choice.numbers(fitting[0]['cuda'])[0]}"
    way_out = f"{', and '.join(missing)}, which cannot be loaded. Run: pip install '{project}[{extra}]'"
    raise _nothing_fits(bundle_map, found, way_out)


def _preference(build: Any, driver: tuple[int, int]) -> tuple[bool, tuple[int, ...]]:
    """Without a GPU any build will do. One may be hidden for now, so those that the driver supports lead."""
    return choice.loads_all(build, driver), choice.numbers(build["cuda"])


def _way_to_run(builds: list[Any], gpus: list[int]) -> str:
    drivers = []
    for build in builds:
        needs = [choice.driver_for(build, target) for target in build["targets"]]
        for driver in {*needs, choice.numbers(build["cuda"])}:
            if choice.builds_for_gpus([build], gpus, driver):
                drivers.append(driver)
    if drivers:
        return f"Install an NVIDIA driver for CUDA {_dotted(min(drivers))} or later."
    return "Install a wheel that was built for this GPU, or build the project from source."


def _warn_of_unserved(project: str, build: Any, gpus: list[int], driver: tuple[int, int]) -> None:
    if left_out := [gpu for gpu in gpus if not choice.code_for(build, gpu, driver)]:
        machine.warn(
            f"{project} has no one build for all of {choice.listed(gpus)}, and its kernels will not run on "
            f"{choice.listed(left_out)}. Choose GPUs with CUDA_VISIBLE_DEVICES, or a build with {VARIABLE}."
        )


def _nothing_fits(bundle_map: Any, found: str, way_out: str) -> ImportError:
    lines = [f"{bundle_map['project']} has no build that works for {found}. The wheel holds:"]
    for build in bundle_map["builds"]:
        torch = f"torch {build['torch']}, " if build["torch"] else ""
        lines.append(f"  {build['name']}: {torch}CUDA {build['cuda']}, {' '.join(build['targets'])}")
    return ImportError("\n".join([*lines, way_out]))


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
