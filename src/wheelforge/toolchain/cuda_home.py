"""The CUDA_HOME folder: laid out like a CUDA install, but its compilers go through the launcher.

conda's prefix has neither the usual layout nor the usual program names, and its gcc alone does not
give manylinux_2_28. This folder has links and wrapper scripts for them, and is first on a build's PATH.
"""

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelforge.platform import Platform
from wheelforge.support import process
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.store import ensure_programs
from wheelforge.toolchain import layout

_TOOLS = ("cmake", "ctest", "ninja", "make", "git", "patchelf")
_BINUTILS = (
    "ar",
    "as",
    "ld",
    "nm",
    "objcopy",
    "objdump",
    "ranlib",
    "readelf",
    "strip",
    "gcc-ar",
    "gcc-ranlib",
)
_CUDA_PROGRAMS = ("bin2c", "crt", "cudafe++")
_READERS = ("cuobjdump", "nvdisasm")
_EXTRA_PROGRAMS = ("cu++filt", "nvprune")
_DEVICE_TOOLS = ("fatbinary", "nvlink", "ptxas")
"""They make device code, so the launcher must see their calls."""
_OTHER_CACHES = ("ccache", "sccache")

GPUS_VARIABLE = "WHEELFORGE_GPUS"
"""The GPUs that a build is told of, as in `80,86`."""


@dataclass(frozen=True)
class CondaCompilers:
    prefix: Path
    old_runtime: Path
    cuobjdump: Path | None = None
    """None if the prefix has gcc alone, for a cell without CUDA."""
    extras: Path | None = None

    @property
    def identity(self) -> str:
        """A prefix is named after its pins, so this is alike on every machine."""
        return f"{self.prefix.name} {self.extras.name}" if self.extras else self.prefix.name


@dataclass(frozen=True)
class ImageCompilers:
    """Paths inside the user's image."""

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
    """`excluded` are the sonames that auditwheel must not bundle."""
    sources = (Path(__file__), Path(layout.__file__), *sorted(launcher.glob("*.py")))
    code = [file_digest(path) for path in sources]

    def fill(cuda_home: Path) -> None:
        (cuda_home / "bin").mkdir()
        (cuda_home / "wrapped").mkdir()
        python = tools / "bin" / "python"
        shutil.copytree(
            launcher, cuda_home / "launcher" / "launcher", ignore=shutil.ignore_patterns("__pycache__")
        )
        process.capture([python, "-I", "-m", "compileall", cuda_home / "launcher"], env={})
        # A script starts sooner than a folder or `-m`, for which Python imports runpy.
        start = cuda_home / "launcher" / "start.py"
        start.write_text(f"import sys\nsys.path.append({str(start.parent)!a})\nimport launcher.__main__\n")
        launch = shlex.join([str(python), "-ISB", str(start)])
        for name in _TOOLS:
            (cuda_home / "bin" / name).symlink_to(tools / "bin" / name)
        if isinstance(compilers, CondaCompilers):
            _from_conda(cuda_home, compilers, target, launch)
        else:
            _from_image(cuda_home, compilers, launch)
        _auditwheel(cuda_home, target, repair, excluded)
        _bypass_other_caches(cuda_home)
        (cuda_home / "identity").write_text(digest(compilers.identity, code))
        (cuda_home / "lib").symlink_to("lib64")
        (cuda_home / "driver").mkdir()
        for name in ("libcuda.so", "libnvidia-ml.so"):
            (cuda_home / "driver" / f"{name}.1").symlink_to(cuda_home / "lib64" / "stubs" / name)
        write_script(cuda_home / "bin" / "__nvcc_device_query", f'printf %s "${GPUS_VARIABLE}"')

    key = digest(compilers, target, tools, repair, excluded, code)
    return ensure_programs(key, fill)


def _from_conda(cuda_home: Path, compilers: CondaCompilers, target: Platform, launch: str) -> None:
    prefix = compilers.prefix
    gnu = f"{prefix}/bin/{target.triplet}-"
    for name in _BINUTILS:
        (cuda_home / "bin" / name).symlink_to(gnu + name)
    if compilers.cuobjdump:
        _toolkit_from_conda(cuda_home, prefix, compilers.cuobjdump, compilers.extras, launch)
    runtime = [*prefix.glob("lib/libgomp.so*"), *prefix.glob("lib/libatomic.so*")]
    layout.link_all(cuda_home / "runtime", runtime)
    flags = _portable_link_flags(cuda_home / "link", compilers)
    # nvcc and CMake take the include folder from conda's prefix, which lacks these headers.
    flags.append(f"-idirafter{cuda_home / layout.ADDED_HEADERS}")
    # Otherwise gcc asks the kernel about each folder on the way to each header, and the tracer sees it all.
    flags.append("-fno-canonical-system-headers")
    _gcc(cuda_home, ("gcc", "cc"), Path(gnu + "gcc"), flags, launch)
    _gcc(cuda_home, ("g++", "c++"), Path(gnu + "g++"), flags, launch)


def _toolkit_from_conda(
    cuda_home: Path, prefix: Path, cuobjdump: Path, extras: Path | None, launch: str
) -> None:
    for name in _CUDA_PROGRAMS:
        (cuda_home / "bin" / name).symlink_to(prefix / "bin" / name)
    for name in _READERS:
        (cuda_home / "bin" / name).symlink_to(cuobjdump / "bin" / name)
    for name in _EXTRA_PROGRAMS:
        if extras and (extras / "bin" / name).exists():
            (cuda_home / "bin" / name).symlink_to(extras / "bin" / name)
    layout.lay_out(cuda_home, prefix, extras)
    _nvcc(cuda_home, prefix / "bin" / "nvcc", launch)


def _from_image(cuda_home: Path, compilers: ImageCompilers, launch: str) -> None:
    home = compilers.nvcc.parent.parent
    for name in ("include", "lib64", "nvvm", "targets", "extras", "version.json"):
        (cuda_home / name).symlink_to(home / name)
    for name in (*_CUDA_PROGRAMS, *_READERS, *_EXTRA_PROGRAMS):
        (cuda_home / "bin" / name).symlink_to(home / "bin" / name)
    _nvcc(cuda_home, compilers.nvcc, launch)
    _gcc(cuda_home, ("gcc", "cc"), compilers.gcc, [], launch)
    _gcc(cuda_home, ("g++", "c++"), compilers.gxx, [], launch)


def _portable_link_flags(folder: Path, compilers: CondaCompilers) -> list[str]:
    """Link against the old C++ runtime, take only what it lacks from the new one, and write no RPATH."""
    folder.mkdir()
    (specs,) = compilers.prefix.glob("lib/gcc/*/*/specs")
    command = re.search(r"\*link_command:\n.*?\n\n", specs.read_text() + "\n\n", re.DOTALL)
    assert command is not None
    without_rpath = re.sub(r"%\{!static:-rpath [^}]*\}", "--exclude-libs=libstdc++.a", command[0])
    (folder / "specs").write_text(without_rpath.rstrip() + "\n\n")
    old = compilers.old_runtime / "lib"
    (new,) = compilers.prefix.glob("lib/gcc/*/*/libstdc++.a")
    (folder / "libstdc++.so").write_text(f'INPUT("{old}/libstdc++.so.6" "{new}")\n')
    (folder / "libgcc_s.so").write_text(f'GROUP("{old}/libgcc_s.so.1" -lgcc)\n')
    return [f"-specs={folder}/specs", f"-L{folder}"]


def _nvcc(cuda_home: Path, nvcc: Path, launch: str) -> None:
    write_script(cuda_home / "bin" / "nvcc", f'exec {launch} nvcc {shlex.quote(str(nvcc))} "$@"')
    for name in _DEVICE_TOOLS:
        _wrap(cuda_home, name, "device-tool", nvcc.with_name(name), [], launch)


def _gcc(cuda_home: Path, names: Sequence[str], real: Path, flags: Sequence[str], launch: str) -> None:
    for name in names:
        _wrap(cuda_home, name, "host", real, flags, launch)


def _wrap(cuda_home: Path, name: str, kind: str, real: Path, flags: Sequence[str], launch: str) -> None:
    """A script that calls the launcher, which in turn calls the script to reach the real program."""
    script = cuda_home / "bin" / name
    write_script(
        script,
        f'[ -n "$WHEELFORGE_NESTED" ] || exec {launch} {kind} {shlex.quote(str(script))} "$@"',
        f'exec {shlex.join([str(real), *flags])} "$@"',
    )
    (cuda_home / "wrapped" / name).symlink_to(real)


def _bypass_other_caches(cuda_home: Path) -> None:
    """ccache sees the edits of one target only, and a hit in either would hide a compile from us."""
    for name in _OTHER_CACHES:
        write_script(
            cuda_home / "bin" / name,
            f"""case "$1" in "" | -*) echo "{name} is bypassed by wheelforge's cache"; exit ;; esac""",
            'exec env "$@"',
        )


def _auditwheel(cuda_home: Path, target: Platform, repair: Path, excluded: Sequence[str]) -> None:
    """Our policy also holds where the project has a repair command of its own."""
    real = shlex.join([f"{repair}/bin/python", "-IB", "-m", "auditwheel"])
    policy = [f"--plat={target.manylinux_tag}", "--only-plat"]
    for soname in excluded:
        policy.append(f"--exclude={soname}")
    write_script(
        cuda_home / "bin" / "auditwheel",
        f"given=$AUDITWHEEL_LD_LIBRARY_PATH runtime={shlex.quote(str(cuda_home / 'runtime'))}",
        'export AUDITWHEEL_LD_LIBRARY_PATH="${given:+$given:}$runtime"',
        f'if [ "$1" = repair ]; then shift; exec {real} repair {shlex.join(policy)} "$@"; fi',
        f'exec {real} "$@"',
    )


def write_script(path: Path, *lines: str) -> None:
    path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
    path.chmod(0o755)
