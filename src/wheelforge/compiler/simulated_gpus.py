"""Simulated GPUs: a build that asks for this machine's GPUs sees one for each of the cell's targets.

They have a compute capability, and a name that spells it. Any other property would be invented, and could end
up in the wheel, so asking for one fails as on a machine with no GPU.

This module installs the files of `gpu_stubs`. Only a build's variables lead to them, so a wheel's tests see
the real GPUs.
"""

import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from wheelforge.compiler.launcher.settings import NESTED
from wheelforge.cuda import Target
from wheelforge.support import process
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.errors import UnavailableError
from wheelforge.support.store import ensure_programs
from wheelforge.toolchain.cuda_home import write_script

_FILES = Path(__file__).with_name("gpu_stubs")
_LIBRARIES = {"libcuda.so": "driver.c", "libnvidia-ml.so": "nvml.c"}


def gpu_list(targets: Iterable[Target]) -> str:
    """List the GPUs to simulate, as in `80,86`.

    The oldest is first, so that a project that asks about one GPU writes code that all can run.
    """
    return ",".join(map(str, sorted({target.sm for target in targets})))


def ensure_simulated_gpus(tools: Path, cuda_home: Path | None) -> Path:
    """Install the programs and libraries in the cache, and return their folder.

    Without a `cuda_home` whose gcc runs on this machine, the libraries are left out.
    """

    def fill(folder: Path) -> None:
        for name in ("nvidia_smi.py", "native.cmake"):
            shutil.copy(_FILES / name, folder)
        (folder / "bin").mkdir()
        (folder / "lib").mkdir()
        python = str(tools / "bin" / "python")
        command = [python, "-ISB", str(folder / "nvidia_smi.py")]
        write_script(folder / "bin" / "nvidia-smi", f'exec {shlex.join(command)} "$@"')
        if cuda_home:
            for name in _LIBRARIES:
                _compile_library(folder / "lib", name, cuda_home)

    code = [file_digest(path) for path in (Path(__file__), *sorted(_FILES.glob("*.*")))]
    key = digest(tools, cuda_home, code)
    return ensure_programs(key, fill)


def simulated_gpu_variables(folder: Path) -> dict[str, str]:
    """Return the variables that lead a build to the simulated GPUs in this folder."""
    return {
        "LD_LIBRARY_PATH": str(folder / "lib"),
        "CMAKE_TOOLCHAIN_FILE": str(folder / "native.cmake"),
        # Should a program find the real driver after all, that shows it no GPU.
        "CUDA_VISIBLE_DEVICES": "-1",
    }


def install_torch_hook(site: Path) -> None:
    """Make `torch.cuda` see the simulated GPUs in the environment with this site-packages folder."""
    shutil.copyfile(_FILES / "torch_hook.py", site / "_wheelforge_gpus.py")
    (site / "wheelforge_gpus.pth").write_text("import _wheelforge_gpus; _wheelforge_gpus.install()\n")


def _compile_library(folder: Path, name: str, cuda_home: Path) -> None:
    library = folder / f"{name}.1"
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    _run([cuda_home / "bin" / "gcc", *flags, _FILES / _LIBRARIES[name], "-o", library])
    # NVIDIA's stub supplies every other function, which then fails. So a module that links the driver loads.
    stub = cuda_home / "lib64" / "stubs" / name
    if stub.exists():
        _run([cuda_home / "bin" / "patchelf", "--add-needed", stub, library])
    (folder / name).symlink_to(library.name)


def _run(command: process.Command) -> None:
    done = process.capture(command, env={NESTED: "1"})
    if done.returncode:
        raise UnavailableError(f"the toolchain's {command[0]} does not work: {done.stderr.strip()}")
