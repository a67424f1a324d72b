"""Choosing the axes and settings of a first matrix, from what the project needs."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from wheelforge.cuda import Target, Toolkit, parse_targets
from wheelforge.cuda.torch import PUBLISHED, Published, published
from wheelforge.project.init import needs, switches
from wheelforge.project.init.files import Tree
from wheelforge.project.init.needs import Metadata
from wheelforge.project.init.notes import Note, Setting, notes_on
from wheelforge.support.errors import InputError
from wheelforge.support.text import listed

_CUDAS = ("12.9", "13.0")
_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9")
_DEFAULT_TORCH = "2.11"
_TARGETS = "80 86 89 90 100 120+ptx"
_USES_TORCH = re.compile(
    r"torch\.utils(\.| import )cpp_extension|torch\.utils\.cmake_prefix_path|find_package\s*\(\s*Torch\b",
    re.IGNORECASE,
)
_COMPUTES_TARGETS = re.compile(
    r"""\barch[= ](compute|sm)_["']?[ +]*[{%$a-z]|environ\[["']TORCH_CUDA_ARCH_LIST["']\] *=(?!=)"""
    r"|(?i:cuda_select_nvcc_arch_flags)"
)
_COMPILES_KERNELS = re.compile(r"\.cu\b|CUDAExtension|gencode|CUDA_ARCH|LANGUAGES? .*CUDA|\(\s*CUDA\s*\)")
_DRIVER_HEADER = re.compile(r'#\s*include\s*[<"](cuda|nvrtc)\.h')
_NAMED_KERNEL_FILE = re.compile(r"""["'](?:[\w.-]+/)*([\w-]+\.cu)["']""")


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


@dataclass(frozen=True)
class Survey:
    """All that `init` has found out about a project."""

    system: str
    axes: Axes
    settings: tuple[Setting, ...]
    other_variables: tuple[str, ...]
    """Variables that seem to take targets, in a spelling that is not known."""
    notes: tuple[Note, ...]
    warnings: tuple[str, ...]


def survey(tree: Tree) -> Survey:
    """Choose the axes and settings of a first matrix, and collect notes and warnings about the project."""
    metadata = needs.read_metadata(tree)
    notes = [note for file in tree.build_files for note in notes_on(file)]
    with_added = [*notes, *(note for file in tree.added_cmake_files for note in notes_on(file))]
    uses_torch = metadata.builds_with("torch") or bool(_USES_TORCH.search(tree.code))
    fixed = _named_targets(notes) or _named_targets(with_added)
    axes = _choose_axes(metadata, uses_torch, fixed)
    variables = switches.variables_read(tree)
    settings = [
        *_force_targets(tree, with_added),
        *_torch_override(metadata, axes),
        *needs.build_requires(tree, metadata),
        *needs.libraries(tree),
        *needs.conda_packages(tree, uses_torch),
        *switches.environment(variables, uses_torch),
        *switches.cmake_options(tree),
        *_cmake_targets(tree, with_added),
        *switches.config_settings(tree),
        *needs.import_test(tree),
    ]
    holds_no_kernels = _only_drives_the_gpu(tree)
    if holds_no_kernels:
        why = "The project calls CUDA and has no kernels to compile. A wheel with any would fail."
        settings.append(Setting("check", False, why, "kernels"))
    if any(note.code == "download" for note in notes):
        settings.append(Setting("network", True, "The build downloads files of its own."))
    return Survey(
        system=metadata.system,
        axes=axes,
        settings=tuple(settings),
        other_variables=switches.unknown_target_variables(variables),
        notes=tuple(notes),
        warnings=(*_warnings(tree, metadata, holds_no_kernels), *_target_warnings(fixed, axes)),
    )


def _choose_axes(metadata: Metadata, uses_torch: bool, fixed: Sequence[Target]) -> Axes:
    """Choose versions that go together and that PyPI has. `fixed` are the targets in the build files."""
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
    torch = (accepted or usable or [_DEFAULT_TORCH])[0]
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
    default = minors.index(_DEFAULT_TORCH)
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
    """Return the default CUDA releases. A requirement such as nvidia-cublas-cu12 rules out other majors."""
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
    """Return the offered Pythons that suit. This one comes first, so that a wheel can be tried at once."""
    versions = (f"3.{sys.version_info.minor}", *_PYTHONS)
    return [version for version in versions if version in offered and _admits(wanted, version)]


def _admits(wanted: SpecifierSet, version: str) -> bool:
    """Whether the first or a late patch release fits."""
    return version in wanted or (version.count(".") == 1 and f"{version}.99" in wanted)


def _compilable(fixed: Sequence[Target], cudas: Sequence[str]) -> tuple[Target, ...]:
    """Return the project's own targets that each CUDA compiles. None is added: its code may do less there."""
    toolkits = [Toolkit.parse(cuda) for cuda in cudas]
    usable = {target for target in fixed if all(toolkit.compiles(target) for toolkit in toolkits)}
    # nvcc refuses the plain and the `f` form of one SM together.
    usable -= {Target(target.sm) for target in usable if target.suffix == "f" and not target.ptx}
    return tuple(sorted(usable))


def _named_targets(notes: Sequence[Note]) -> list[Target]:
    return [target for note in notes for target in note.targets]


def _has_cuda_file(tree: Tree) -> bool:
    return any(path.suffix == ".cu" for path in tree.paths)


def _only_drives_the_gpu(tree: Tree) -> bool:
    """Whether the project calls CUDA and has no kernels of its own.

    On any doubt it is not so: the check must not let a wheel through that lost its kernels.
    """
    if _has_cuda_file(tree) or _COMPILES_KERNELS.search(tree.code) or tree.read(".gitmodules"):
        return False
    has_kernel = any("__global__" in file.text and "<<<" in file.text for file in tree.sources)
    return not has_kernel and any(_DRIVER_HEADER.search(file.text) for file in tree.sources)


def _force_targets(tree: Tree, notes: Sequence[Note]) -> Iterator[Setting]:
    fixed = [note for note in notes if note.code == "fixed-targets"]
    if fixed:
        yield Setting("force-targets", True, f"{fixed[0].path}:{fixed[0].line} fixes the project's targets.")
    elif _COMPUTES_TARGETS.search(tree.code) and "WHEELFORGE_" not in tree.code:
        yield Setting("force-targets", True, "The project works out its own targets.")


def _torch_override(metadata: Metadata, axes: Axes) -> Iterator[Setting]:
    if axes.overrides_torch:
        wanted = ",".join(dict.fromkeys(str(each.specifier) for each in metadata.named("torch")))
        why = (
            f"The project asks for torch{wanted.strip(',') or ' by URL'}. This builds it with the one above."
        )
        yield Setting("build-overrides", ("torch",), why)


def _cmake_targets(tree: Tree, notes: Sequence[Note]) -> Iterator[Setting]:
    why = "This hands the targets to CMake."
    if "${COMPUTE_CAPABILITY}" in tree.code:
        yield Setting("cmake-defines", "{sm_numbers}", why, "COMPUTE_CAPABILITY")
    if any(note.code == "default-targets" for note in notes):
        yield Setting("cmake-defines", "{sm_cmake}", why, "CMAKE_CUDA_ARCHITECTURES")


def _warnings(tree: Tree, metadata: Metadata, holds_no_kernels: bool) -> Iterator[str]:
    if metadata.system == "CMake":
        yield "Nothing here makes a wheel yet. Add a pyproject.toml whose build backend is scikit-build-core."
    if _has_cuda_file(tree) or holds_no_kernels:
        return
    if named := sorted(set(_NAMED_KERNEL_FILE.findall(tree.code))):
        yield f"The build names {listed(named)}, but no .cu file is here. For an sdist, try its git URL."
    else:
        yield "No .cu file was found. A wheel without device code fails the check."


def _target_warnings(fixed: Sequence[Target], axes: Axes) -> Iterator[str]:
    if not fixed:
        return
    kept = {target.sm for target in axes.targets}
    dropped = dict.fromkeys(f"sm_{target.arch}" for target in sorted(fixed) if target.sm not in kept)
    if dropped:
        instead = "leaves that out" if axes.targets_are_own else "has the usual targets instead"
        yield (
            f"The project names {listed(dropped)}, which CUDA {' or '.join(axes.cudas)} cannot compile. "
            f"The matrix {instead}."
        )
    if axes.targets_are_own:
        yield (
            "The matrix has only the targets that the project names, and adds no other GPU generation: "
            "its code may do less there. If you add one to `sm`, the build compares its kernels."
        )
