"""The CUDA_HOME folder: laid out like a CUDA install, but its compilers go through the launcher.

conda's prefix has neither the usual layout nor the usual program names, and its gcc alone does not
give manylinux_2_28. This folder has links and wrapper scripts for them, and is first on a build's PATH.
For a cell without CUDA, it has only gcc and the build tools.
"""

import json
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from wheelforge.cuda.libraries import library_for
from wheelforge.platform import Platform, build_platform
from wheelforge.support import process
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.errors import UnavailableError
from wheelforge.support.store import ensure_programs

_TOOLS = ("cmake", "ctest", "ninja", "make", "git", "patchelf")
_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
_CUDA_PROGRAMS = ("bin2c", "crt", "cudafe++")
_READERS = ("cuobjdump", "nvdisasm")
_EXTRA_PROGRAMS = ("cu++filt", "nvprune")
_DEVICE_TOOLS = ("fatbinary", "nvlink", "ptxas")
"""They make device code, so the launcher must see their calls."""
_LOOKUP_LOGGER = "lookups.so"
_ADDED_HEADERS = "added-headers"
"""The folder with those of CUDA_HOME's headers that the compilers' prefix lacks in its own."""
_SEARCH_LIBRARY_PATH = 'set -f; IFS=:; for folder in $LIBRARY_PATH; do set -- "$@" "-L${folder:-.}"; done'
"""A shell line that makes up for a cross gcc, which ignores that variable."""

GPUS_VARIABLE = "WHEELFORGE_GPUS"
"""The simulated GPUs that a build sees, as in `80,86`."""
NOT_VENDORED_VARIABLE = "WHEELFORGE_NOT_VENDORED"
"""Globs for further libraries that auditwheel must leave out of the wheel, separated by spaces."""


@dataclass(frozen=True)
class CudaPrefixes:
    """The conda prefixes that complete a CUDA toolkit, beside the one that has nvcc."""

    cuobjdump: Path
    extras: Path | None = None
    """None if the lock pins none."""


@dataclass(frozen=True)
class CondaCompilers:
    """Compilers from conda-forge."""

    prefix: Path
    """It has gcc, and with CUDA also nvcc."""
    old_runtime: Path
    cuda: CudaPrefixes | None
    """None for a cell without CUDA."""

    @property
    def prefixes(self) -> tuple[Path, ...]:
        """All of them. Debug data names each by its position here."""
        of_cuda = (self.cuda.cuobjdump, self.cuda.extras) if self.cuda else ()
        return (self.prefix, self.old_runtime, *filter(None, of_cuda))

    @property
    def identity(self) -> str:
        """What names them in cache keys. A prefix is named after its pins, so it is alike on all machines."""
        if self.cuda and self.cuda.extras:
            return f"{self.prefix.name} {self.cuda.extras.name}"
        return self.prefix.name


@dataclass(frozen=True)
class ImageCompilers:
    """The compilers of the user's image, by their paths inside it."""

    identity: str
    nvcc: Path
    gcc: Path
    gxx: Path


Compilers = CondaCompilers | ImageCompilers


def ensure_cuda_home(
    compilers: Compilers,
    target: Platform,
    tools: Path,
    repair: Path,
    launcher: Path,
    excluded: Sequence[str],
) -> Path:
    """Return the CUDA_HOME for these compilers, and make it if the cache lacks it.

    `tools` is the prefix of the build tools, `repair` the virtual environment of auditwheel, and `launcher`
    the folder of the launcher's code. `excluded` are the sonames that auditwheel must not vendor.
    """
    files = [Path(__file__), *sorted(filter(Path.is_file, launcher.iterdir()))]
    code = list(map(file_digest, files))

    def fill(cuda_home: Path) -> None:
        (cuda_home / "bin").mkdir()
        (cuda_home / "wrapped").mkdir()
        launch = _install_launcher(cuda_home / "launcher", launcher, tools / "bin" / "python")
        _link_programs(cuda_home, tools, _TOOLS)
        if isinstance(compilers, ImageCompilers):
            _from_image(cuda_home, compilers, launch)
        else:
            _gcc_from_conda(cuda_home, compilers, target, launch)
            if compilers.cuda:
                _toolkit_from_conda(cuda_home, compilers.prefix, compilers.cuda, launch)
            if compilers.cuda and target is build_platform():
                _compile_lookup_logger(cuda_home, launcher)
        _write_auditwheel(cuda_home, target, repair, excluded)
        _bypass_other_caches(cuda_home)
        (cuda_home / "identity").write_text(digest(compilers.identity, code))

    key = digest(compilers, target, tools, repair, excluded, code)
    return ensure_programs(key, fill)


def write_script(path: Path, *lines: str) -> None:
    """Write an executable shell script."""
    path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
    path.chmod(0o755)


def _install_launcher(folder: Path, launcher: Path, python: Path) -> str:
    """Copy the launcher into the folder, and return the shell words that start it."""
    shutil.copytree(launcher, folder / "launcher", ignore=shutil.ignore_patterns("__pycache__"))
    process.capture([python, "-I", "-m", "compileall", folder], env={})
    # A script starts sooner than a folder or `-m`, for which Python imports runpy.
    start = folder / "start.py"
    start.write_text(f"import sys\nsys.path.append({str(folder)!a})\nimport launcher.__main__\n")
    return shlex.join([str(python), "-ISB", str(start)])


def _compile_lookup_logger(cuda_home: Path, launcher: Path) -> None:
    """Compile the library with which the launcher learns what the preprocessor has looked for."""
    flags = ["-shared", "-fPIC", "-O2", "-o", str(cuda_home / _LOOKUP_LOGGER)]
    command = [str(cuda_home / "bin" / "gcc"), *flags, str(launcher / "lookups.c"), "-ldl"]
    done = process.capture(command, env={"WHEELFORGE_NESTED": "1"})
    if done.returncode:
        raise UnavailableError(f"the toolchain's gcc cannot compile a C file:\n{done.stderr}")


def _from_image(cuda_home: Path, compilers: ImageCompilers, launch: str) -> None:
    home = compilers.nvcc.parent.parent
    for name in ("include", "lib64", "nvvm", "targets", "extras", "version.json"):
        (cuda_home / name).symlink_to(home / name)
    _link_programs(cuda_home, home, (*_CUDA_PROGRAMS, *_READERS, *_EXTRA_PROGRAMS))
    _finish_toolkit(cuda_home, compilers.nvcc, launch)
    _wrap_gcc(cuda_home, compilers.gcc, compilers.gxx, [], launch)


def _gcc_from_conda(cuda_home: Path, compilers: CondaCompilers, target: Platform, launch: str) -> None:
    prefix = compilers.prefix
    gnu = f"{prefix}/bin/{target.triplet}-"
    for name in (*_BINUTILS, "gcc-ar", "gcc-ranlib"):
        (cuda_home / "bin" / name).symlink_to(gnu + name)
    libraries = runtime_folder(prefix, target)
    _link_all(cuda_home / "runtime", [*libraries.glob("libgomp.so*"), *libraries.glob("libatomic.so*")])
    flags = _portable_link_flags(cuda_home / "link", compilers, target)
    # nvcc and CMake take the include folder from conda's prefix, which lacks these headers.
    flags.append(f"-idirafter{cuda_home / _ADDED_HEADERS}")
    # Otherwise gcc asks the kernel about each folder on the way to each header, and the tracer sees it all.
    flags.append("-fno-canonical-system-headers")
    # Set only here, so that the log does not have what the shell itself opens.
    logger = shlex.quote(str(cuda_home / _LOOKUP_LOGGER))
    preload = f'[ -z "$WHEELFORGE_LOOKUPS" ] || export LD_PRELOAD={logger}'
    first = [preload if target is build_platform() else _SEARCH_LIBRARY_PATH]
    _wrap_gcc(cuda_home, Path(gnu + "gcc"), Path(gnu + "g++"), flags, launch, first)


def runtime_folder(prefix: Path, target: Platform) -> Path:
    """Return where a prefix has the target's libstdc++, libgomp and the like. A cross gcc knows where."""
    if target is build_platform():
        return prefix / "lib"
    gcc = prefix / "bin" / f"{target.triplet}-gcc"
    return Path(process.capture([gcc, "-print-file-name=libstdc++.so.6"], env={}).stdout.strip()).parent


def _portable_link_flags(folder: Path, compilers: CondaCompilers, target: Platform) -> list[str]:
    """Link against the old C++ runtime, take only what it lacks from the new one, and write no RPATH."""
    folder.mkdir()
    (specs,) = compilers.prefix.glob(f"lib/gcc/{target.triplet}/*/specs")
    command = re.search(r"\*link_command:\n.*?\n\n", specs.read_text() + "\n\n", re.DOTALL)
    assert command is not None
    without_rpath = re.sub(r"%\{!static:-rpath [^}]*\}", "--exclude-libs=libstdc++.a", command[0])
    (folder / "specs").write_text(without_rpath.rstrip() + "\n\n")
    old = compilers.old_runtime / "lib"
    (new,) = compilers.prefix.glob(f"lib/gcc/{target.triplet}/*/libstdc++.a")
    (folder / "libstdc++.so").write_text(f'INPUT("{old}/libstdc++.so.6" "{new}")\n')
    (folder / "libgcc_s.so").write_text(f'GROUP("{old}/libgcc_s.so.1" -lgcc)\n')
    return [f"-specs={folder}/specs", f"-L{folder}"]


def _toolkit_from_conda(cuda_home: Path, prefix: Path, cuda: CudaPrefixes, launch: str) -> None:
    _link_programs(cuda_home, prefix, _CUDA_PROGRAMS)
    _link_programs(cuda_home, cuda.cuobjdump, _READERS)
    if cuda.extras:
        present = [name for name in _EXTRA_PROGRAMS if (cuda.extras / "bin" / name).exists()]
        _link_programs(cuda_home, cuda.extras, present)
    _link_headers_and_libraries(cuda_home, prefix, cuda.extras)
    (cuda_home / "nvvm").symlink_to(prefix / "nvvm")
    (cuda_home / "version.json").write_text(json.dumps(_toolkit_versions(prefix), indent=3))
    _finish_toolkit(cuda_home, prefix / "bin" / "nvcc", launch)


def _link_headers_and_libraries(cuda_home: Path, prefix: Path, extras: Path | None) -> None:
    """Link the files of conda's prefixes to where NVIDIA's installer puts them."""
    (toolkit,) = prefix.glob("targets/*-linux")
    added = cuda_home / _ADDED_HEADERS
    # cuDNN, NCCL and the like lie in the prefix itself, the toolkit's own files below `targets`.
    _link_all(added, outside_toolkit(prefix, "include"))
    # CUDA 13 moved Thrust, CUB and libcu++ to a folder that only nvcc searches.
    _link_all(added, toolkit.glob("include/cccl/*"))
    stubs = cuda_home / "lib64" / "stubs"
    _link_all(stubs, toolkit.glob("lib/stubs/*"))
    _link_all(
        cuda_home / "lib64", filter(Path.exists, [*outside_toolkit(prefix, "lib"), *toolkit.glob("lib/*")])
    )
    if extras:
        headers = extras.glob("targets/*-linux/include/*")
        _link_all(added, [header for header in headers if not header.name.startswith("nvToolsExt")])
        _link_all(stubs, extras.glob("targets/*-linux/lib/stubs/*"))
    _link_all(added, toolkit.glob("include/nvtx3"))
    if not (toolkit / "include" / "nvToolsExt.h").exists():
        _forward_to_nvtx3(added, cuda_home / "lib64")
    _link_all(cuda_home / "include", [*toolkit.glob("include/*"), *added.iterdir()])

    below_targets = cuda_home / "targets" / toolkit.name
    below_targets.mkdir(parents=True)
    (below_targets / "include").symlink_to(cuda_home / "include")
    (below_targets / "lib").symlink_to(cuda_home / "lib64")


def outside_toolkit(prefix: Path, folder: str) -> list[Path]:
    """List what cuDNN, NCCL and the like put in a conda prefix's `include` or `lib`."""
    found = set()
    for record in (prefix / "conda-meta").glob("*.json"):
        files = [PurePosixPath(name) for name in json.loads(record.read_bytes())["files"]]
        # The package with the headers has the link without a version, so it counts too.
        if not any(map(_is_library_outside_toolkit, files)):
            continue
        for file in files:
            if file.parts[0] == folder:
                found.add(prefix / folder / file.parts[1])
    return sorted(found)


def _is_library_outside_toolkit(file: PurePosixPath) -> bool:
    library = library_for(file.name) if ".so" in file.name else None
    return library is not None and not library.in_toolkit


def _forward_to_nvtx3(headers: Path, libraries: Path) -> None:
    """Stand in for NVTX 2, which CUDA 12.9 dropped. NVTX 3 has its functions in headers alone."""
    forwarded = list(headers.glob("nvtx3/nvToolsExt*.h"))
    for header in forwarded:
        (headers / header.name).write_text(f"#include <nvtx3/{header.name}>\n")
    if forwarded:
        (libraries / "libnvToolsExt.so").write_text("/* A linker script that adds nothing. */\n")


def _toolkit_versions(prefix: Path) -> dict[str, dict[str, str]]:
    """Return the content of version.json. conda does not tell which update of the release it has."""
    versions = {}
    for path in sorted(prefix.glob("conda-meta/cuda-*.json")):
        record = json.loads(path.read_bytes())
        name = record["name"]
        if name == "cuda-version":
            versions["cuda"] = {"name": "CUDA SDK", "version": f"{record['version']}.0"}
        elif name in ("cuda-cudart", "cuda-nvcc"):
            versions[name.replace("-", "_")] = {"name": name, "version": record["version"]}
    return versions


def _finish_toolkit(cuda_home: Path, nvcc: Path, launch: str) -> None:
    """Add what is the same for any toolkit: nvcc and its tools behind the launcher, and the stub driver."""
    write_script(cuda_home / "bin" / "nvcc", f'exec {launch} nvcc {shlex.quote(str(nvcc))} "$@"')
    for name in _DEVICE_TOOLS:
        _wrap(cuda_home, name, "device-tool", nvcc.with_name(name), [], launch)
    write_script(cuda_home / "bin" / "__nvcc_device_query", f'printf %s "${GPUS_VARIABLE}"')
    (cuda_home / "lib").symlink_to("lib64")
    (cuda_home / "driver").mkdir()
    for name in ("libcuda.so", "libnvidia-ml.so"):
        (cuda_home / "driver" / f"{name}.1").symlink_to(cuda_home / "lib64" / "stubs" / name)


def _wrap_gcc(
    cuda_home: Path, gcc: Path, gxx: Path, flags: Sequence[str], launch: str, first: Sequence[str] = ()
) -> None:
    for name, real in {"gcc": gcc, "cc": gcc, "g++": gxx, "c++": gxx}.items():
        _wrap(cuda_home, name, "host", real, flags, launch, first)


def _wrap(
    cuda_home: Path,
    name: str,
    kind: str,
    real: Path,
    flags: Sequence[str],
    launch: str,
    first: Sequence[str] = (),
) -> None:
    """Write a script that calls the launcher, which in turn calls the script to reach the real program.

    The lines of `first` run just before that program.
    """
    script = cuda_home / "bin" / name
    write_script(
        script,
        f'[ -n "$WHEELFORGE_NESTED" ] || exec {launch} {kind} {shlex.quote(str(script))} "$@"',
        *first,
        f'exec {shlex.join([str(real), *flags])} "$@"',
    )
    (cuda_home / "wrapped" / name).symlink_to(real)


def _bypass_other_caches(cuda_home: Path) -> None:
    """Write a ccache and an sccache that only run their arguments.

    ccache sees the edits of one target only, and a hit in either would hide a compile from the launcher.
    """
    for name in ("ccache", "sccache"):
        write_script(
            cuda_home / "bin" / name,
            f"""case "$1" in "" | -*) echo "{name} is bypassed by wheelforge's cache"; exit ;; esac""",
            'exec env "$@"',
        )


def _write_auditwheel(cuda_home: Path, target: Platform, repair: Path, excluded: Sequence[str]) -> None:
    """Write an auditwheel that adds our policy to each repair, also to a project's own repair command."""
    real = shlex.join([f"{repair}/bin/python", "-IB", "-m", "auditwheel"])
    policy = [f"--plat={target.manylinux_tag}", "--only-plat"]
    for soname in excluded:
        policy.append(f"--exclude={soname}")
    write_script(
        cuda_home / "bin" / "auditwheel",
        f"given=$AUDITWHEEL_LD_LIBRARY_PATH runtime={shlex.quote(str(cuda_home / 'runtime'))}",
        'export AUDITWHEEL_LD_LIBRARY_PATH="${given:+$given:}$runtime"',
        f'[ "$1" = repair ] || exec {real} "$@"',
        "shift; set -f",
        f'for name in ${NOT_VENDORED_VARIABLE}; do set -- "--exclude=$name" "$@"; done',
        f'exec {real} repair {shlex.join(policy)} "$@"',
    )


def _link_programs(cuda_home: Path, prefix: Path, names: Iterable[str]) -> None:
    for name in names:
        (cuda_home / "bin" / name).symlink_to(prefix / "bin" / name)


def _link_all(folder: Path, paths: Iterable[Path]) -> None:
    """Link each path into the folder. A name that the folder has already stays as it is."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        link = folder / path.name
        if not (link.is_symlink() or link.exists()):
            link.symlink_to(path)
