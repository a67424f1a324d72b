"""Wheel tags: the manylinux platforms, and whether an installer would take a wheel."""

import re

from wheelforge.wheel.name import WheelName

Glibc = tuple[int, int]

_ALIASES: dict[Glibc, str] = {(2, 5): "manylinux1", (2, 12): "manylinux2010", (2, 17): "manylinux2014"}
_MANYLINUX = re.compile(r"manylinux_([0-9]{1,3})_([0-9]{1,3})_\w+")


def glibc_of(platform: str) -> Glibc | None:
    """Return the oldest glibc that a platform tag allows, or None for a tag other than manylinux."""
    if found := _MANYLINUX.fullmatch(platform):
        return int(found[1]), int(found[2])
    return next((glibc for glibc, alias in _ALIASES.items() if platform.partition("_")[0] == alias), None)


def linux_platforms(glibc: Glibc, cpu: str) -> list[str]:
    """List the platform tags that an installer takes on Linux with this glibc and CPU, the best first."""
    major, newest = glibc
    platforms = []
    for minor in range(newest, 4, -1):
        platforms.append(f"manylinux_{major}_{minor}_{cpu}")
        if alias := _ALIASES.get((major, minor)):
            platforms.append(f"{alias}_{cpu}")
    return [*platforms, f"linux_{cpu}"]


def installs_in(name: WheelName, python: str, cpu: str) -> bool:
    """Whether CPython `python` (`3.12`, `3.14t`) takes the wheel on Linux with this CPU and a new glibc."""
    from packaging import tags  # Slow to import, and a check without a matrix does not need it.

    major, minor = map(int, python.removesuffix("t").split("."))
    interpreter = f"cp{major}{minor}"
    abi = interpreter + ("t" if python.endswith("t") else "")
    platforms = [
        platform for platform in name.platforms if glibc_of(platform) and platform.endswith(f"_{cpu}")
    ]
    # Given no platform, packaging would take this machine's.
    platforms.append(f"linux_{cpu}")
    supported = (
        *tags.cpython_tags((major, minor), [abi], platforms),
        *tags.compatible_tags((major, minor), interpreter, platforms),
    )
    return not name.tags.isdisjoint(map(str, supported))
