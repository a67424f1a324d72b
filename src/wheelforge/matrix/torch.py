"""The builds of torch that PyTorch publishes."""

from dataclasses import dataclass, replace

from wheelforge.cuda import Toolkit


@dataclass(frozen=True)
class Published:
    cuda: tuple[str, ...]
    python: tuple[str, ...]
    on_pypi: str
    """The CUDA version of the one build that is on PyPI."""


_PYTHONS = ("3.10", "3.11", "3.12", "3.13")
_WITH_12_8 = Published(("12.6", "12.8", "13.0"), (*_PYTHONS, "3.13t", "3.14", "3.14t"), "12.8")
_WITH_13_2 = Published(("12.6", "13.0", "13.2"), (*_PYTHONS, "3.14", "3.14t"), "13.0")

PUBLISHED = {
    "2.8": Published(("12.6", "12.8", "12.9"), ("3.9", *_PYTHONS, "3.13t"), "12.8"),
    "2.9": _WITH_12_8,
    "2.10": _WITH_12_8,
    "2.11": replace(_WITH_12_8, on_pypi="13.0"),
    "2.12.0": replace(_WITH_13_2, python=_WITH_12_8.python),
    "2.12": _WITH_13_2,
    "2.13": _WITH_13_2,
    "2.14": _WITH_13_2,
}
"""By release, or by patch release where that differs."""


def published(torch: str) -> Published | None:
    """None for a release outside the table."""
    return PUBLISHED.get(torch) or PUBLISHED.get(".".join(torch.split(".")[:2]))


@dataclass(frozen=True)
class Gap:
    """An axis on which a release of torch lacks a cell's value."""

    axis: str
    value: str
    reason: str


def gaps(torch: str, cuda: Toolkit, python: str) -> list[Gap]:
    builds = published(torch)
    axes = (
        [("cuda", "CUDA", str(cuda), builds.cuda), ("python", "Python", python, builds.python)]
        if builds
        else []
    )
    return [
        Gap(axis, value, f"torch {torch} is not published for {name} {value}, only for {', '.join(offered)}")
        for axis, name, value, offered in axes
        if value not in offered
    ]
