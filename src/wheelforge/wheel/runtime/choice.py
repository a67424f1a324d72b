"""The rules by which the loader chooses. They ask nothing of the machine, so the check uses them too."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

NO_CODE = (False, 0, 0)
_TEGRA = (53, 62, 72, 87, 101, 110)


def rank(targets: Sequence[str], gpu: int, stand_ins: dict[str, str]) -> tuple[bool, int, int]:
    """Of the target that the driver would load: whether it is machine code, its SM and its suffix."""
    best = NO_CODE
    for target in targets:
        kind, _, arch = target.partition("_")
        is_sass = kind == "sm"
        sm = int(arch.rstrip("af"))
        suffix = arch.lstrip("0123456789")
        if _runs_on(gpu, sm, suffix, is_ptx=kind == "compute") or stand_ins.get(dotted(gpu)) == target:
            best = max(best, (is_sass, sm, ("", "f", "a").index(suffix)))
    return best


def _runs_on(gpu: int, sm: int, suffix: str, *, is_ptx: bool) -> bool:
    """The rule of wheelforge's `Target.runs_on`, which this file cannot import."""
    if gpu == sm:
        return True
    if suffix == "a" or gpu < sm:
        return False
    if is_ptx and not suffix:
        return True
    return gpu // 10 == sm // 10 and gpu not in _TEGRA and sm not in _TEGRA


def best_group(groups: Sequence[Sequence[str]], gpus: Sequence[int], stand_ins: dict[str, str]) -> int | None:
    """The index of the best group for these GPUs, earlier ones counting most; None if none is served."""

    def score(index: int) -> tuple[list[bool], list[bool], list[tuple[bool, int, int]]]:
        ranks = [rank(groups[index], gpu, stand_ins) for gpu in gpus]
        has_code = [each != NO_CODE for each in ranks]
        has_sass = [is_sass for is_sass, _, _ in ranks]
        return has_code, has_sass, ranks

    best = max(range(len(groups)), key=score)
    has_code, _, _ = score(best)
    return best if any(has_code) else None


def code_for(build: Any, gpu: int, driver: tuple[int, ...]) -> str | None:
    """`native` or `jit`, if a bundle's build runs on this GPU. `driver` is the newest CUDA that it knows."""
    cuda = numbers(build["cuda"])
    targets = [target for target in build["targets"] if driver_for(build, target) <= driver]
    found = rank(targets, gpu, build["stand_ins"])
    if found == NO_CODE:
        return None
    is_sass, _, _ = found
    if is_sass:
        return "native"
    # No driver compiles PTX that is newer than itself.
    return "jit" if cuda <= driver else None


def driver_for(build: Any, target: str) -> tuple[int, ...]:
    """The oldest CUDA that a driver must know to load this target of a build, by what its libraries hold."""
    return numbers(build.get("drivers", {}).get(target, build["cuda"].partition(".")[0] + ".0"))


def loads_all(build: Any, driver: tuple[int, ...]) -> bool:
    """Whether the driver is new enough for the machine code of each target."""
    return all(driver_for(build, target) <= driver for target in build["targets"])


def builds_for_gpus(builds: Sequence[Any], gpus: Sequence[int], driver: tuple[int, ...]) -> list[Any]:
    """The builds that run on one of these GPUs, the best first. Earlier GPUs count most."""

    def score(build: Any) -> tuple[list[bool], list[bool], bool, tuple[int, ...]]:
        codes = [code_for(build, gpu, driver) for gpu in gpus]
        has_code = [code is not None for code in codes]
        has_sass = [code == "native" for code in codes]
        cuda = numbers(build["cuda"])
        # A later minor version than the driver's works, except for the calls that it added.
        return has_code, has_sass, cuda <= driver, cuda

    fitting = [build for build in builds if any(code_for(build, gpu, driver) for gpu in gpus)]
    return sorted(fitting, key=score, reverse=True)


def builds_for_torch(builds: Sequence[Any], torch: tuple[int, ...], cuda: tuple[int, ...]) -> list[Any]:
    """The builds for this minor version of torch and its CUDA's major version, the best first."""

    def distance(build: Any) -> tuple[int, int, bool]:
        minor = numbers(build["cuda"])[1]
        return abs(minor - cuda[1]), minor, numbers(build["torch"]) != torch

    fitting = []
    for build in builds:
        if numbers(build["torch"])[:2] == torch[:2] and numbers(build["cuda"])[0] == cuda[0]:
            fitting.append(build)
    return sorted(fitting, key=distance)


def builds_named(builds: Sequence[Any], name: str) -> list[Any]:
    """The builds that `cu126`, `cu12`, `torch2.11` or `cu130-torch2.11.0` means."""
    named = list(builds)
    for word in name.split("-"):
        named = [build for build in named if _answers_to(build, word)]
    return named


def _answers_to(build: Any, word: str) -> bool:
    if word.startswith("torch"):
        # One variable serves all bundles of a process, with torch or without.
        return not build["torch"] or f"torch{build['torch']}.".startswith(f"{word}.")
    major, minor = numbers(build["cuda"])
    return word in (f"cu{major}", f"cu{major}{minor}")


def numbers(version: str) -> tuple[int, ...]:
    """(2, 11, 0) for `2.11.0+cu130` and `2.11.0a0`."""
    suffix = version.lstrip("0123456789.")
    release = version[: len(version) - len(suffix)]
    return tuple(int(part) for part in release.split(".") if part)


def dotted(gpu: int) -> str:
    return f"{gpu // 10}.{gpu % 10}"


def listed(gpus: Sequence[int]) -> str:
    return ", ".join(map(dotted, dict.fromkeys(gpus)))
