"""A run's scratch folder, processes and containers, and clearing them: its own, and those of killed runs."""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
import psutil

import docker
from wheelforge.builder import cache_entries
from wheelforge.support.errors import UnavailableError
from wheelforge.support.folders import cache_folder
from wheelforge.support.locks import file_lock, lock_for
from wheelforge.toolchain.image import LABEL, engine_errors

RUN_VARIABLE = "WHEELFORGE_RUN"
"""In the environment of every process that a run starts; its value is the run's id."""
RUN_LABEL = f"{LABEL}.run"
USED_DOCKER = "used-docker"


@contextlib.contextmanager
def new_run() -> Iterator[Path]:
    """The folder, whose name is the run's id. A run is alive for as long as it holds the folder's lock."""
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


def no_new_runs() -> contextlib.AbstractContextManager[object]:
    runs = cache_folder() / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    return file_lock(runs)


def clear_dead_runs() -> list[Path]:
    """Returns the folders of the runs that are alive."""
    alive = []
    for folder in cache_entries.runs():
        try:
            with lock_for(folder).acquire(timeout=0):
                _clear(folder)
        except filelock.Timeout:
            alive.append(folder)
    return alive


def remove_containers(label: str) -> None:
    with engine_errors("remove containers"), contextlib.closing(docker.from_env(timeout=8)) as client:
        for container in client.api.containers(all=True, filters={"label": label}):
            # cibuildwheel may be removing it at the same moment.
            with contextlib.suppress(docker.errors.APIError):
                client.api.remove_container(container["Id"], force=True, v=True)


def _clear(folder: Path) -> None:
    _end_processes(folder)
    if (folder / USED_DOCKER).exists():
        try:
            remove_containers(f"{RUN_LABEL}={folder.name}")
        except UnavailableError:
            return  # The folder stays, so that a later run tries again.
    shutil.rmtree(folder, ignore_errors=True)
    Path(lock_for(folder).lock_file).unlink(missing_ok=True)


def _end_processes(folder: Path) -> None:
    """ninja and daemons leave the process group that they were started in, but keep its environment."""
    for _ in range(5):
        found = []
        for candidate in psutil.process_iter(["environ"]):
            environment = candidate.info["environ"] or {}
            if environment.get(RUN_VARIABLE) == folder.name and candidate.pid != os.getpid():
                found.append(candidate)
        if not found:
            return
        for candidate in found:
            with contextlib.suppress(psutil.Error):
                candidate.kill()
        time.sleep(0.05)
