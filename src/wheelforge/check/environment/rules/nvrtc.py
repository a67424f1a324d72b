"""A package that compiles kernels at run time needs an NVRTC that knows the GPU."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.environment.context import Blame, EnvironmentContext
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.torch_cure import torch_command
from wheelforge.check.host_code import run_time_compilers
from wheelforge.check.result import Finding
from wheelforge.check.vendor import publishes, runtime_major
from wheelforge.cuda import Gpu, Target, Toolkit
from wheelforge.cuda.libraries import LIBRARIES
from wheelforge.cuda.toolkit import KNOWN_TOOLKITS
from wheelforge.wheel.name import escape

_HASH = r"(?:[-.][0-9a-f]{6,})*"
_NVRTC = re.compile(rf"libnvrtc{_HASH}\.so\.([0-9]+)[.0-9]*|nvrtc64_([0-9]{{2}})[0-9]_0{_HASH}\.dll")
# NVRTC's own name is the same throughout a major version. That of its helper has the release.
_BUILTINS = re.compile(rf"(?:lib)?nvrtc-builtins{_HASH}(?:\.so\.|64_)([0-9]{{2}})\.?([0-9]+).*")
_BINDING = re.compile(r"(?:^|/)_?nvrtc\.(?:py|(?:[\w-]+\.)?(?:so|pyd))$")
_RELEASE = re.compile(r"([0-9]{2})\.([0-9]+)")
# The table of releases starts at 11.8. These are the GPUs that came during CUDA 11.
_FIRST_IN_CUDA_11 = {86: Toolkit(11, 1), 87: Toolkit(11, 4), 89: Toolkit(11, 8), 90: Toolkit(11, 8)}


@dataclass(frozen=True)
class _Nvrtc:
    """One copy of NVRTC in the environment."""

    distribution: Distribution
    major: int
    release: Toolkit | None

    @property
    def is_own_package(self) -> bool:
        """Whether it comes as NVIDIA's wheel, which can be upgraded by itself."""
        return publishes(escape(self.distribution.name), "libnvrtc.so")

    def knows(self, gpu: Gpu) -> bool:
        """Whether it takes this GPU as its target. If its release is not known, the major version tells."""
        releases = [each for each in KNOWN_TOOLKITS if each.major == self.major]
        if self.release:
            releases = [self.release]
        return not releases or any(_knows(release, gpu) for release in releases)

    def __str__(self) -> str:
        return f"NVRTC {self.release or self.major}"


def findings(context: EnvironmentContext) -> Iterator[Blame]:
    copies = list(_copies(context))
    for distribution, inventory in context.inventories.items() if copies else ():
        usable = _usable_by(distribution, inventory, copies)
        for gpu in context.gpus[distribution] if usable else ():
            if not any(copy.knows(gpu) for copy in usable):
                yield distribution, _finding(context, distribution, usable[0], gpu)


def _knows(release: Toolkit, gpu: Gpu) -> bool:
    oldest, newest = KNOWN_TOOLKITS[0], KNOWN_TOOLKITS[-1]
    if release < oldest:
        return oldest.compiles(Target(gpu.sm)) and release >= _FIRST_IN_CUDA_11.get(gpu.sm, release)
    if release > newest and not any(each.compiles(Target(gpu.sm)) for each in KNOWN_TOOLKITS):
        return True  # Both are newer than the table.
    return any(release.compiles(Target(each.sm)) for each in (gpu, gpu.other_number) if each)


def _copies(context: EnvironmentContext) -> Iterator[_Nvrtc]:
    for distribution, inventory in context.inventories.items():
        for binary in inventory.binaries:
            if major := _major_in(basename(binary.path)):
                yield _Nvrtc(distribution, major, _release_of(binary, major, distribution, inventory))


def _major_in(name: str) -> int | None:
    """Return the major version in a file name of NVRTC. None for any other name."""
    found = _NVRTC.fullmatch(name)
    return int(found[1] or found[2]) if found else None


def _release_of(nvrtc: Binary, major: int, owner: Distribution, inventory: Inventory) -> Toolkit | None:
    """Tell NVRTC's release from the helper library beside it, or from the version of its own package."""
    beside = [basename(path) for path in inventory.sizes if dirname(path) == dirname(nvrtc.path)]
    signs = [_BUILTINS.fullmatch(name) for name in beside]
    if "nvrtc" in owner.name:
        signs.append(_RELEASE.match(owner.version))
    return next((Toolkit(major, int(each[2])) for each in signs if each and int(each[1]) == major), None)


def _usable_by(distribution: Distribution, inventory: Inventory, copies: Sequence[_Nvrtc]) -> list[_Nvrtc]:
    """List the copies that a distribution may compile with. Empty if it does not use NVRTC."""
    if any(copy.distribution is distribution and copy.is_own_package for copy in copies):
        return []
    signs = run_time_compilers(inventory)
    callers = [each for each in inventory.binaries if each.path in signs and _calls_nvrtc(each)]
    # A binding may put the library's name together when it runs.
    if not callers and not any(map(_BINDING.search, inventory.sizes)):
        return []
    majors = _majors_named_by(callers) or set(filter(None, map(runtime_major, inventory.binaries)))
    fitting = [copy for copy in copies if copy.major in majors or not majors]
    return [copy for copy in fitting if copy.distribution is distribution] or fitting


def _calls_nvrtc(binary: Binary) -> bool:
    names = (*binary.needed, *binary.linking.opens)
    return "nvrtcCompileProgram" in binary.linking.imports or any("nvrtc" in name for name in names)


def _majors_named_by(callers: Collection[Binary]) -> set[int]:
    """Return the major versions of NVRTC that these binaries link, or else those that they open."""
    linked = {_major_in(name) for binary in callers for name in binary.needed} - {None}
    opened = {_major_in(name) for binary in callers for name in binary.linking.opens}
    return set(filter(None, linked or opened))


def _finding(context: EnvironmentContext, user: Distribution, nvrtc: _Nvrtc, gpu: Gpu) -> Finding:
    able = [release for release in KNOWN_TOOLKITS if release.compiles(Target(gpu.sm))]
    lines = [f"it compiles kernels at run time, and {nvrtc} cannot compile for {gpu}"]
    lines.append(
        f'That NVRTC comes with {nvrtc.distribution}. It says "invalid value for --gpu-architecture".'
    )
    # Machine code for an earlier GPU of the same generation runs too, and many packages fall back on it.
    earlier = (Gpu(sm) for sm in range(gpu.major * 10, gpu.sm) if Target(sm).runs_on(gpu))
    has_fallback = any(map(nvrtc.knows, earlier))
    if has_fallback:
        lines.append("It works if the package asks for an earlier GPU of that generation.")
    lines += _cure(context, user, nvrtc, able) if able else ["No CUDA release that wheelforge knows can."]
    return Finding("nvrtc-gpu", "\n".join(lines), "warning" if has_fallback else "error", gpus=(gpu,))


def _cure(
    context: EnvironmentContext, user: Distribution, nvrtc: _Nvrtc, able: Sequence[Toolkit]
) -> list[str]:
    """Say how to get the nearest NVRTC among those that know the GPU."""
    if user.name == "torch":
        return ["Install a build of torch that brings another NVRTC:", torch_command(context, user)]
    nearest = min(able, key=lambda release: abs(release.major - nvrtc.major))
    package = LIBRARIES["nvrtc"].distribution(nearest)
    command = context.install_command(f"{package}>={nearest},<{nearest.major + 1}")
    if nearest.major == nvrtc.major and nvrtc.is_own_package:
        return ["Upgrade it:", command]
    last = max(release for release in able if release.major == nearest.major)
    releases = str(nearest) if last == nearest else f"{nearest} to {last}"
    return [f"Install a build of {user.name} for CUDA {releases}, with that NVRTC:", command]
