"""The drivers that a build of a bundle needs, read from its libraries for the loader's map."""

from collections.abc import Iterable

from wheelforge.binary.inventory import Fatbin, Inventory
from wheelforge.check.driver_needs import driver_calls, driver_need
from wheelforge.cuda import Target, Toolkit
from wheelforge.cuda.toolkit import KNOWN_TOOLKITS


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
    """The oldest driver that loads some machine code of this fatbin on the target's GPU; 0 without any."""
    versions = []
    for image in fatbin.images:
        runs = image.kind == "sass" and image.kernels and image.target and image.target.runs_on(target.gpu)
        if runs and (need := driver_need(image, cuda)):
            versions.append(need.version)
    return min(versions, default=0)
