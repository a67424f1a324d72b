"""What a rule about a whole environment may look at."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.requirements import Dependency, dependencies_of
from wheelforge.check.result import Finding
from wheelforge.check.vendor import is_nvidia_name, runtime_major
from wheelforge.cuda import Gpu
from wheelforge.cuda.libraries import DRIVER_SONAMES, is_nvidia_file_name, matches

Blame = tuple[Distribution, Finding]
"""A finding, after the distribution in whose report it stands."""

_NEEDS_QUOTES = re.compile(r"[^\w=.+:/-]")


@dataclass(frozen=True)
class EnvironmentContext:
    """The distributions of an environment, with what was read from them."""

    inventories: Mapping[Distribution, Inventory]
    gpus: Mapping[Distribution, tuple[Gpu, ...]]
    """The GPUs that each distribution is asked about."""

    @cached_property
    def dependencies(self) -> list[Dependency]:
        return dependencies_of(self.inventories)

    @cached_property
    def gpu_packages(self) -> list[Distribution]:
        """The distributions that hold device code, or hold or link a library of NVIDIA's."""
        return [each for each, found in self.inventories.items() if any(map(uses_cuda, found.binaries))]

    @cached_property
    def runtime_majors(self) -> set[int]:
        """The major versions of CUDA whose runtime some distribution links."""
        binaries = (binary for inventory in self.inventories.values() for binary in inventory.binaries)
        return set(filter(None, map(runtime_major, binaries)))

    @cached_property
    def is_arm(self) -> bool:
        """Whether most of the binaries are for an Arm CPU."""
        machines = [binary.machine for found in self.inventories.values() for binary in found.binaries]
        return machines.count("aarch64") > machines.count("x86_64")

    def install_command(self, requirement: str, *options: str) -> str:
        """Write the command that installs a requirement."""
        # Double quotes suit cmd.exe too.
        word = f'"{requirement}"' if _NEEDS_QUOTES.search(requirement) else requirement
        return " ".join(("uv pip" if self._is_uvs else "pip", "install", word, *options))

    def uninstall_command(self, names: Iterable[str]) -> str:
        """Write the command that removes these distributions."""
        return " ".join(("uv pip uninstall" if self._is_uvs else "pip uninstall -y", *names))

    @cached_property
    def _is_uvs(self) -> bool:
        """Whether uv installed here and there is no pip, as in an environment that uv made."""
        if any(distribution.name == "pip" for distribution in self.inventories):
            return False
        return any(map(_is_installed_by_uv, self.inventories))


def uses_cuda(binary: Binary) -> bool:
    """Whether a binary holds device code, or is or links a library of NVIDIA's."""
    if binary.fatbins:
        return True
    for name in (PurePosixPath(binary.path).name, *binary.needed):
        if is_nvidia_name(name) or is_nvidia_file_name(name):
            return True
        if matches(name, (*DRIVER_SONAMES, "nvcuda.dll")):
            return True
    return False


def _is_installed_by_uv(distribution: Distribution) -> bool:
    try:
        return (distribution.path / "INSTALLER").read_bytes().strip() == b"uv"
    except OSError:
        return False
