"""Extension modules must fit the wheel's Python tag, and libraries its platform tag."""

import re
from collections import defaultdict
from collections.abc import Iterator

from wheelforge.check.case import Case
from wheelforge.check.names import listed
from wheelforge.check.result import Finding
from wheelforge.wheel.name import WheelName

_EXTENSION = re.compile(r"(.+)\.(?:(?:cpython-|cp)([0-9]+t?)[dm]*(?:-[\w-]+)?|(abi3t?))\.(?:so|pyd)")
_PLATFORM_ENDINGS = {
    ("elf", "x86_64"): "x86_64",
    ("elf", "aarch64"): "aarch64",
    ("pe", "x86_64"): "win_amd64",
    ("pe", "aarch64"): "win_arm64",
}


def findings(case: Case) -> Iterator[Finding]:
    if case.wheel:
        yield from _pythons(case, case.wheel.name)
        yield from _platforms(case, case.wheel.name)


def _pythons(case: Case, name: WheelName) -> Iterator[Finding]:
    builds: dict[str, dict[str, str]] = defaultdict(dict)
    for binary in case.inventory.binaries:
        if found := _EXTENSION.fullmatch(
            case.split.original_path(binary.path) if case.split else binary.path
        ):
            builds[found[1]][found[3] or f"cp{found[2]}"] = binary.path
    tags = [(python, abi) for python in name.pythons for abi in name.abis]
    # A wheel may carry one module for several Pythons: one that fits is enough.
    for abis in builds.values():
        if unserved := [f"{py}-{abi}" for py, abi in tags if not any(_loads(py, abi, each) for each in abis)]:
            message = (
                f"this module is built for {listed(abis)}, but the wheel is tagged {listed(unserved)}\n"
                "Build in a clean folder with the Python that the tag names, or correct the tag."
            )
            yield Finding("python-tag", message, binary=next(iter(abis.values())))


def _loads(python: str, abi: str, built_for: str) -> bool:
    interpreter = python if abi == "none" else abi.rstrip("dmu")
    if built_for == "abi3":
        return not interpreter.endswith("t")
    return built_for == interpreter or (built_for == "abi3t" and not re.fullmatch(r"cp3(.|1[0-4])t?", python))


def _platforms(case: Case, name: WheelName) -> Iterator[Finding]:
    with_kernels = {part.binary.path for part in case.parts}
    for binary in case.inventory.binaries:
        ending = _PLATFORM_ENDINGS.get((binary.format, binary.machine or ""))
        # Wheels do carry programs for other platforms as data, so only what this wheel would load counts.
        loaded = binary.path in with_kernels or _EXTENSION.fullmatch(binary.path)
        if ending and loaded and not all(platform.endswith(ending) for platform in name.platforms):
            message = (
                f"this library is for {'Windows' if binary.format == 'pe' else 'Linux'} on {binary.machine}, "
                f"but the wheel is tagged {listed(name.platforms)}\n"
                "Tag the wheel for the platform that built it."
            )
            yield Finding("platform-tag", message, binary=binary.path)
