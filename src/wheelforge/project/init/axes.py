"""Choosing the targets, and versions of CUDA, Python and torch that go together and that PyPI has."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from wheelforge.cuda import Target, Toolkit, parse_targets
from wheelforge.cuda.torch import PUBLISHED, Published, published
from wheelforge.project.init.metadata import Metadata
from wheelforge.support.errors import InputError

_CUDAS = ("12.9", "13.0")
_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9")
_TORCH = "2.11"
_TARGETS = "80 86 89 90 100 120+ptx"


@dataclass(frozen=True)
class Axes:
    """The axes and targets of a first matrix."""

    cudas: tuple[str, ...]
    python: str
    torch: str | None
    overrides_torch: bool
    """Whether the project's own requirement shuts that torch out."""
    targets: tuple[Target, ...]
    targets_are_own: bool
    """Whether the targets are those that the project names, and not the usual list."""


def choose_axes(metadata: Metadata, uses_torch: bool, fixed: Sequence[Target]) -> Axes:
    """Choose versions and targets that suit the project.

    `fixed` are the targets that its build files name.
    """
    if not uses_torch:
        python = _python(metadata.python, _PYTHONS)
        cudas = _cudas(metadata)
        cudas = tuple(cuda for cuda in cudas if _compilable(fixed, [cuda])) or cudas
        own = _compilable(fixed, cudas)
        return Axes(cudas, python, None, False, own or parse_targets(_TARGETS), bool(own))
    wanted = metadata.named("torch")
    releases = _torch_releases(wanted)
    usable = [version for version in releases if _pythons(metadata.python, releases[version].python)]
    accepted = [version for version in usable if _accepts(wanted, version)]
    torch = (accepted or usable or [_TORCH])[0]
    python = _python(metadata.python, releases[torch].python)
    cudas = (releases[torch].on_pypi,)
    # The usual index has no release with a label such as +cu126.
    names_a_build = any(each.url or "+" in str(each.specifier) for each in wanted)
    own = _compilable(fixed, cudas)
    overrides_torch = names_a_build or not accepted
    return Axes(cudas, python, torch, overrides_torch, own or parse_targets(_TARGETS), bool(own))


def _torch_releases(wanted: Sequence[Requirement]) -> dict[str, Published]:
    """Return torch's releases, the preferred first: the project's pin, the default, then its neighbours."""
    minors = [version for version in PUBLISHED if version.count(".") == 1]
    default = minors.index(_TORCH)
    versions = [*_pins(wanted), *minors[default:], *reversed(minors[:default])]
    return {version: builds for version in versions if (builds := published(version))}


def _pins(wanted: Sequence[Requirement]) -> Iterator[str]:
    for requirement in wanted:
        for clause in requirement.specifier:
            release = re.fullmatch(r"(\d+\.\d+)(\.\d+)?(\+.*)?", clause.version)
            if release and clause.operator in ("==", "<="):
                yield release[1] + (release[2] or ".0")


def _accepts(wanted: Sequence[Requirement], version: str) -> bool:
    clauses = [str(clause).partition("+")[0] for each in wanted for clause in each.specifier]
    return _admits(SpecifierSet(",".join(clauses)), version)


def _cudas(metadata: Metadata) -> tuple[str, ...]:
    """Return the default CUDA releases.

    A requirement such as nvidia-cublas-cu12 rules out other major ones.
    """
    names = " ".join(each.name for each in (*metadata.build_requires, *metadata.requires))
    majors = set(re.findall(r"-cu(?:da)?(1[23])x?\b", names))
    return tuple(cuda for cuda in _CUDAS if not majors or cuda[:2] in majors)


def _python(wanted: SpecifierSet, offered: Sequence[str]) -> str:
    if versions := _pythons(wanted, offered):
        return versions[0]
    raise InputError(
        f"the project wants Python {wanted}, and init knows {', '.join(offered)}: write the matrix by hand"
    )


def _pythons(wanted: SpecifierSet, offered: Sequence[str]) -> list[str]:
    """Return the offered Pythons that suit.

    This interpreter's comes first, so that the first wheel can be tried at once.
    """
    versions = (f"3.{sys.version_info.minor}", *_PYTHONS)
    return [version for version in versions if version in offered and _admits(wanted, version)]


def _admits(wanted: SpecifierSet, version: str) -> bool:
    """Whether the first or a late patch release fits."""
    return version in wanted or (version.count(".") == 1 and f"{version}.99" in wanted)


def _compilable(fixed: Sequence[Target], cudas: Sequence[str]) -> tuple[Target, ...]:
    """Return the project's own targets that each CUDA compiles.

    None is added: its code may do less on others.
    """
    toolkits = [Toolkit.parse(cuda) for cuda in cudas]
    usable = {target for target in fixed if all(toolkit.compiles(target) for toolkit in toolkits)}
    # nvcc refuses the plain and the `f` form of one SM together.
    usable -= {Target(target.sm) for target in usable if target.suffix == "f" and not target.ptx}
    return tuple(sorted(usable))
