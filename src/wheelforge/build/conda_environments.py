"""A cell's conda environments, one for each role: pinned in the lock, and installed in the cache."""

import contextlib
import dataclasses
from pathlib import Path

import docker
from wheelforge.build.workspace import Workspace
from wheelforge.plan.cell import Cell
from wheelforge.platform import build_platform
from wheelforge.support import waiting
from wheelforge.toolchain import conda, specs
from wheelforge.toolchain.extras import extras_specs, pin_extras
from wheelforge.toolchain.image import default_image
from wheelforge.toolchain.lock import CondaEntry, Lock, conda_key


def conda_pins(lock: Lock, cell: Cell, role: str) -> conda.Pins:
    cuda = cell.toolkit
    wanted = {
        "compilers": specs.compiler_specs(cuda, cell.platform, cell.libraries),
        "cuobjdump": specs.cuobjdump_specs(cuda) if cuda else [],
        "extras": extras_specs(cuda) if cuda else [],
        "image": specs.image_specs(cell.platform),
        "old-runtime": specs.OLD_RUNTIME,
        "packages": specs.package_specs(cuda, cell.packages),
        "python": specs.python_specs(cell.python),
        "sccache": specs.SCCACHE,
        "tools": specs.TOOLS,
    }[role]

    def solve() -> CondaEntry:
        if cuda and role == "extras":
            return CondaEntry(requires=[], pins=pin_extras(cuda, cell.platform))
        return CondaEntry(requires=[], pins=conda.solve(wanted, cell.platform))

    return lock.conda(conda_key(cell, role), wanted, solve).pins


def has_extras(lock: Lock, cell: Cell) -> bool:
    """An image's toolkit has its own. Under `--locked`, a lock of version 0.1 does without."""
    return cell.cuda is not None and not cell.image_cuda and lock.can_give(conda_key(cell, "extras"))


def installed(lock: Lock, workspace: Workspace, role: str) -> Path:
    """The prefix for this machine's CPU. Another platform's cell borrows it to ask the build backend."""
    with time_limit(workspace):
        return conda.install(
            conda_pins(lock, for_build_platform(workspace.cell), role), role, workspace.report
        )


def time_limit(workspace: Workspace) -> contextlib.AbstractContextManager[None]:
    """No mirror or index can hold the cell past its deadline."""
    return waiting.time_limit(workspace.deadline, workspace.out_of_time)


def builder_image(client: docker.DockerClient, lock: Lock, workspace: Workspace) -> str:
    def install() -> tuple[Path, Path]:
        base = installed(lock, workspace, "image")
        old_runtime = installed(lock, workspace, "old-runtime")
        workspace.phase("building the image")
        return base, old_runtime

    with time_limit(workspace):
        pins = [
            conda_pins(lock, for_build_platform(workspace.cell), role) for role in ("image", "old-runtime")
        ]
    return default_image(client, pins, install)


def for_build_platform(cell: Cell) -> Cell:
    """Return the same cell with this machine as its target, for the tools that must run here."""
    return dataclasses.replace(cell, platform=build_platform())
