"""The variables and folders that a build runs with, in either engine."""

import json
import os
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from wheelforge.build.workspace import Toolchain, Workspace
from wheelforge.compiler.cache import shared_folders
from wheelforge.compiler.launcher.settings import OVERLAY, PROJECT, SITE_PACKAGES, VARIABLE
from wheelforge.compiler.simulated_gpus import gpu_list, install_torch_hook, simulated_gpu_variables
from wheelforge.compiler.targets import launcher_settings
from wheelforge.cuda.toolkit import HOME_VARIABLES
from wheelforge.plan.cell import BuildSpec
from wheelforge.support.folders import plain_root
from wheelforge.toolchain.cuda_home import GPUS_VARIABLE, write_script
from wheelforge.toolchain.venv import site_packages

APPENDED_VARIABLES = ("CMAKE_ARGS", "NVCC_APPEND_FLAGS")
"""The matrix appends to the project's value of these. It replaces that of any other variable."""


def build_environment(
    workspace: Workspace, toolchain: Toolchain, venv: Path, python_home: Path, copy: Path
) -> dict[str, str]:
    """Return the variables that a build starts from. Its PATH is to be put before the system's.

    `python_home` is where the build sees its Python, and `copy` where it sees the source.
    """
    cuda_home = toolchain.cuda_home
    workspace.journal.touch()
    names = _stable_names(toolchain, venv, python_home, copy)
    env = {
        "PATH": f"{python_home}/bin:{cuda_home}/bin:{venv}/bin",
        "CC": f"{cuda_home}/bin/gcc",
        "CXX": f"{cuda_home}/bin/g++",
        # conda's Python would add its own prefix to the RPATH.
        "LDSHARED": f"{cuda_home}/bin/gcc -shared",
        "LDCXXSHARED": f"{cuda_home}/bin/g++ -shared",
        "MAX_JOBS": str(workspace.jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(workspace.jobs),
        # CMake 4 would refuse a project that asks for less than 3.5.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "SOURCE_DATE_EPOCH": str(workspace.source.epoch),
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0",  # Its wheel is unpacked and packed again.
        # For a project that calls another compiler cache by its full path, past the scripts in CUDA_HOME.
        "CCACHE_DISABLE": "1",
        "TORCH_NO_COMPILER_WRAPPER": "1",
        VARIABLE: json.dumps(_launcher_settings(workspace, toolchain, names)),
    }
    if workspace.cell.cuda:
        env |= {
            **dict.fromkeys(HOME_VARIABLES, str(cuda_home)),
            "LIBRARY_PATH": f"{cuda_home}/lib64:{cuda_home}/lib64/stubs",
            "CUDACXX": f"{cuda_home}/bin/nvcc",
            # FindCUDA would look for the nvcc behind ours, and call that.
            "CUDA_NVCC_EXECUTABLE": f"{cuda_home}/bin/nvcc",
        }
    if not workspace.cell.network:
        env["PIP_NO_INDEX"] = "1"
    if workspace.cell.cuda and workspace.cell.torch:
        # torch includes the headers of cuBLAS, cuSPARSE and cuSOLVER, which its own requirements bring.
        # The toolkit's come first, so that its runtime headers are the ones used.
        torch_includes = sorted(site_packages(venv).glob("nvidia/*/include"))
        env["CPLUS_INCLUDE_PATH"] = _joined([cuda_home / "include", *torch_includes])
    if toolchain.simulated_gpus:
        env["PATH"] += f":{toolchain.simulated_gpus}/bin"
        env |= simulated_gpu_variables(toolchain.simulated_gpus)
    if toolchain.emulator:
        env["PATH"] += f":{toolchain.emulator.folder}/bin"
    if toolchain.packages:
        for name, folders in _search_variables(toolchain.packages).items():
            env[name] = f"{env[name]}:{folders}" if name in env else folders
    return env


def _search_variables(prefix: Path) -> dict[str, str]:
    """Return the folders to append to each search path, so that a build finds the matrix's `packages`."""
    # NVIDIA's packages install below `targets`.
    roots = [prefix, *prefix.glob("targets/*-linux")]
    includes = [root / "include" for root in roots]
    # Eigen is included as <Eigen/Core>, but installs one folder further down.
    includes += prefix.glob("include/eigen3")
    libraries = [root / "lib" for root in roots]
    return {
        "PATH": str(prefix / "bin"),
        "C_INCLUDE_PATH": _joined(includes),
        "CPLUS_INCLUDE_PATH": _joined(includes),
        "LIBRARY_PATH": _joined(libraries),
        "AUDITWHEEL_LD_LIBRARY_PATH": _joined(libraries),
        "CMAKE_PREFIX_PATH": _joined(roots),
        "PKG_CONFIG_PATH": _joined([prefix / "lib" / "pkgconfig", prefix / "share" / "pkgconfig"]),
    }


def _joined(folders: Iterable[Path]) -> str:
    return ":".join(map(str, folders))


def _launcher_settings(
    workspace: Workspace, toolchain: Toolchain, folders: dict[str, str]
) -> dict[str, object]:
    """Return the arguments of the launcher's `Settings`."""
    store, slots = shared_folders(workspace.jobs)
    return {
        "store": str(store) if workspace.use_cache else None,
        "journal": str(workspace.journal),
        "slots": str(slots),
        "jobs": workspace.jobs,
        "toolchain": (toolchain.cuda_home / "identity").read_text(),
        "folders": folders,
        "share": workspace.share,
        "profile": workspace.profile,
        "long_files": workspace.long_files,
        "passed": list(workspace.secrets),
        **launcher_settings(workspace.cell),
        **workspace.tuning,
    }


def _stable_names(toolchain: Toolchain, venv: Path, python_home: Path, copy: Path) -> dict[str, str]:
    """Return, for each folder whose path varies, the name that cache keys and debug data use in its place."""
    names = {}
    for number, prefix in enumerate((toolchain.cuda_home, *toolchain.compilers)):
        names[str(prefix)] = f"/toolchain/{number}"
    if toolchain.packages:
        # Not below /toolchain: keys hold the files that were read, so one more package recompiles nothing.
        names[str(toolchain.packages)] = "/packages"
    if toolchain.simulated_gpus:
        names[str(toolchain.simulated_gpus)] = "/gpus"
    names[str(copy)] = PROJECT
    names[str(python_home)] = OVERLAY
    names[str(site_packages(venv))] = SITE_PACKAGES
    names[str(toolchain.python)] = "/python"
    for include in toolchain.python.glob("include/python3*"):
        names[str(include)] = "/python/include"
    # The toolchain may be reached through a link, which some programs resolve.
    for folder, name in list(names.items()):
        if Path(folder).is_relative_to(plain_root()):
            names.setdefault(os.path.realpath(folder), name)
    return names


def matrix_environment(spec: BuildSpec) -> dict[str, str]:
    """Return the variables that the matrix sets. They are applied last, and so win over the project's."""
    env = {GPUS_VARIABLE: gpu_list(spec.targets), **spec.env}
    defines = [shlex.quote(f"-D{name}={value}") for name, value in spec.cmake_defines.items()]
    for name, words in {"CMAKE_ARGS": defines, "NVCC_APPEND_FLAGS": spec.nvcc_flags}.items():
        if words:
            env[name] = " ".join([env.get(name, ""), *words]).strip()
    return env


def not_appended(variables: Mapping[str, str]) -> dict[str, str]:
    """Return those of the matrix's variables that replace the project's."""
    return {name: value for name, value in variables.items() if name not in APPENDED_VARIABLES}


def cibuildwheel_variables(workspace: Workspace) -> dict[str, str]:
    """Return the variables that cibuildwheel itself sets for a project's commands."""
    return {"CIBUILDWHEEL": "1", "CIBUILDWHEEL_BUILD_IDENTIFIER": workspace.identifier}


def environment_lines(
    assignments: Sequence[str], from_matrix: Mapping[str, str], tools: Sequence[Path] = ()
) -> list[str]:
    """Return shell lines that export the project's variables. They see the matrix's, which win over them.

    A `$(command)` in them is looked for first in the `bin` folder of each of `tools`.
    """
    if not assignments:
        return []
    replaced = [f"{name}={shlex.quote(text)}" for name, text in not_appended(from_matrix).items()]
    search_first = shlex.quote(":".join(f"{folder}/bin" for folder in tools))
    lines = list(replaced)
    for assignment in assignments:
        name = assignment.partition("=")[0]
        # Only the build insists on it: its command may need what `before-all` installs there.
        attempt = f"{assignment} || echo 'warning: the command that sets {name} failed' >&2"
        if tools and name != "PATH":
            lines += ["usual_path=$PATH", f"PATH={search_first}:$PATH", attempt, "PATH=$usual_path"]
        else:
            lines.append(attempt)
        lines.append(f"export {name}")
    return [*lines, *replaced]


def write_overlay(folder: Path, python: Path, venv: Path) -> None:
    """Make a virtual environment that sees a shared one's packages, and takes what a build installs."""
    site = folder / site_packages(venv).relative_to(venv)
    site.mkdir(parents=True)
    (site / "shared.pth").write_text(f"import site; site.addsitedir({str(site_packages(venv))!a})\n")
    install_torch_hook(site)
    shutil.copyfile(
        Path(__file__).with_name("scripts") / "platform_hook.py", site / "_wheelforge_platform.py"
    )
    (site / "wheelforge_platform.pth").write_text("import _wheelforge_platform\n")
    (folder / "pyvenv.cfg").write_bytes((venv / "pyvenv.cfg").read_bytes())
    (folder / "bin").mkdir()
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to(python / "bin" / "python")
    write_script(folder / "bin" / "pip", 'exec "${0%/*}/python" -m pip "$@"')
