"""Working out what a project needs from its matrix."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wheelforge.cuda import Target
from wheelforge.project.init import needs, switches
from wheelforge.project.init.axes import Axes, choose_axes
from wheelforge.project.init.files import Tree
from wheelforge.project.init.metadata import Metadata, read_metadata
from wheelforge.project.init.notes import Note, Setting, notes_on
from wheelforge.support.text import listed

_TORCH = re.compile(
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
    metadata = read_metadata(tree)
    notes = [note for file in tree.build_files for note in notes_on(file)]
    with_added = [*notes, *(note for file in tree.added_cmake_files for note in notes_on(file))]
    uses_torch = metadata.builds_with("torch") or bool(_TORCH.search(tree.code))
    fixed = _named_targets(notes) or _named_targets(with_added)
    axes = choose_axes(metadata, uses_torch, fixed)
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
