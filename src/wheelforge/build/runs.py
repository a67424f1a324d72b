"""A run's scratch folder, processes and containers, and clearing them up, also after a run was killed."""

import contextlib
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
import psutil

import docker
from wheelforge.support.errors import UnavailableError
from wheelforge.support.folders import cache_folder, plain_folder, plain_root
from wheelforge.support.locks import file_lock, lock_for
from wheelforge.toolchain.image import LABEL, engine_errors

RUN_VARIABLE = "WHEELFORGE_RUN"
"""In the environment of every process that a run starts: the name of the run's folder, or of a matrix's."""
RUN_LABEL = f"{LABEL}.run"
USED_DOCKER = "used-docker"
"""The file in a run's folder that marks it as one that may have left containers."""


@contextlib.contextmanager
def new_run() -> Iterator[Path]:
    """Yield the scratch folder of a new run, and clear it up afterwards.

    The folder's name is the run's id. A run is alive for as long as it holds the folder's lock.
    """
    folder = cache_folder() / "runs" / uuid.uuid4().hex[:12]
    with no_new_runs():
        clear_dead_runs()
        alive = file_lock(folder)
        folder.mkdir(mode=0o700)
    with alive:
        try:
            yield folder
        except BaseException:
            # A container that was asked for just before the stop may yet appear.
            _end_processes(folder)
            time.sleep(0.5)
            raise
        finally:
            _clear(folder)


def new_matrix_folder(run: Path, number: int) -> Path:
    """Make a folder for one matrix of a farm, which is cleared with the run."""
    folder = run / f"{run.name}-{number}"
    folder.mkdir()
    return folder


def plain_scratch(run: Path) -> Path:
    """Make a folder whose path needs no quotes, which is cleared with the run."""
    return plain_folder(f"run-{_id_of(run.name)}")


def _id_of(name: str) -> str:
    """Return the run's id, from the name of its folder or of a matrix's folder in it."""
    return name.partition("-")[0]


def no_new_runs() -> contextlib.AbstractContextManager[object]:
    """Keep other processes from starting a run."""
    runs = cache_folder() / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    return file_lock(runs)


def clear_dead_runs() -> list[Path]:
    """Clear up after runs that were killed. Return the folders of those that are alive."""
    alive = []
    for folder in _run_folders():
        try:
            with lock_for(folder).acquire(timeout=0):
                _clear(folder)
        except filelock.Timeout:
            alive.append(folder)
    return alive


def remove_containers(label: str) -> None:
    """Stop and remove the containers with this label, and their anonymous volumes."""
    with engine_errors("remove containers"), contextlib.closing(docker.from_env(timeout=8)) as client:
        for container in client.api.containers(all=True, filters={"label": label}):
            # cibuildwheel may be removing it at the same moment.
            with contextlib.suppress(docker.errors.APIError):
                client.api.remove_container(container["Id"], force=True, v=True)


def _run_folders() -> list[Path]:
    """List the folders of runs, alive or dead. The cache may lie among the user's files, in a `runs` too."""
    folders = []
    for path in (cache_folder() / "runs").glob("*"):
        is_folder = path.is_dir() and not path.is_symlink()
        if is_folder and re.fullmatch(r"[0-9a-f]{12}", path.name) and path.with_suffix(".lock").is_file():
            folders.append(path)
    return folders


def _clear(folder: Path) -> None:
    """End a run's processes, and remove its containers and folders."""
    _end_processes(folder)
    for marker in (*folder.glob(USED_DOCKER), *folder.glob(f"*/{USED_DOCKER}")):
        try:
            remove_containers(f"{RUN_LABEL}={marker.parent.name}")
        except UnavailableError:
            return  # The folder stays, so that a later run tries again.
    shutil.rmtree(plain_root() / f"run-{folder.name}", ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
    Path(lock_for(folder).lock_file).unlink(missing_ok=True)


def _end_processes(folder: Path) -> None:
    """Kill the run's processes. A variable marks them, since ninja and daemons leave the process group."""
    for _ in range(5):
        found = []
        for candidate in psutil.process_iter(["environ"]):
            environment = candidate.info["environ"] or {}
            if _id_of(environment.get(RUN_VARIABLE, "")) == folder.name and candidate.pid != os.getpid():
                found.append(candidate)
        if not found:
            return
        for candidate in found:
            with contextlib.suppress(psutil.Error):
                candidate.kill()
        time.sleep(0.05)
