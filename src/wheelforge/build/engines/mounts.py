"""A container's mounts: whether Docker can mount the cache, and what a project's `create_args` mount."""

import argparse
import io
import os
import tarfile
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import requests

import docker
from wheelforge.build.recorder import Access, Trace
from wheelforge.build.tracer.log import fingerprint, status_of
from wheelforge.support.errors import UnavailableError
from wheelforge.support.folders import cache_folder
from wheelforge.toolchain.image import LABEL, engine_errors

Mounts = dict[Path, Path | None]
"""For each place in the container: the host's path, or None for a volume, which only Docker can read."""

_CONTAINER_FILES = (Path("/.dockerenv"), Path("/run/.containerenv"))
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST")
_EMPTY_IMAGE = "wheelforge-empty"
# From Docker's engine, and from Docker Desktop.
_NOT_FOUND = ("bind source path does not exist", "is not shared from the host")


def require_shared_cache(client: docker.DockerClient) -> None:
    """Raise UnavailableError if Docker does not see the cache folder, which holds all that a build mounts.

    In a dev container with the host's Docker socket, the engine looks for each path on the host. `--volume`
    then makes an empty folder there, and mounts that.
    """
    if _in_a_container() and _engine_lacks(client, cache_folder()):
        raise UnavailableError(
            f"the Docker engine runs outside this container and does not see {cache_folder()}, so its mounts "
            "would be empty. Mount a folder of the host into this container at the same path, and set "
            "WHEELFORGE_CACHE to it"
        )


def _in_a_container() -> bool:
    has_file = any(path.exists() for path in _CONTAINER_FILES)
    return has_file or any(name in os.environ for name in _CONTAINER_VARIABLES)


def _engine_lacks(client: docker.DockerClient, folder: Path) -> bool:
    """Whether Docker says that it cannot find a new file in this folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The host may have a folder of the same name, but not with this new file in it.
        with tempfile.NamedTemporaryFile(dir=folder, prefix="mount-test-") as marker:
            _ask_to_mount(client, marker.name)
    except (docker.errors.DockerException, requests.RequestException, OSError) as error:
        # Any other failure says nothing about mounts. If it matters, the build meets it and reports it.
        return any(words in str(error) for words in _NOT_FOUND)
    return False


def _ask_to_mount(client: docker.DockerClient, path: str) -> None:
    """Create a container that mounts the path, and remove it. Docker looks for the path before any start."""
    if not client.api.images(_EMPTY_IMAGE):
        empty = io.BytesIO()
        tarfile.open(fileobj=empty, mode="w").close()
        client.api.import_image_from_data(empty.getvalue(), _EMPTY_IMAGE, changes=[f"LABEL {LABEL}=image"])
    mount = docker.types.Mount("/marker", path, type="bind", read_only=True)
    container = client.api.create_container(
        _EMPTY_IMAGE,
        ["never-run"],
        labels={LABEL: "container"},
        host_config=client.api.create_host_config(mounts=[mount], network_mode="none"),
    )
    client.api.remove_container(container["Id"])


def lasting_mounts(client: docker.DockerClient, container: str) -> Mounts:
    """Return the mounts of a container that outlast it, and remove the container."""
    with engine_errors("tell a container's mounts"):
        listed = client.api.inspect_container(container)["Mounts"]
        client.api.remove_container(container, v=True)
        volumes = {volume.name for volume in client.volumes.list()}
    mounts: Mounts = {}
    for mount in listed:
        if mount["Type"] == "bind":
            mounts[Path(mount["Destination"])] = Path(mount["Source"])
        elif mount.get("Name") in volumes:
            mounts[Path(mount["Destination"])] = None
    return mounts


def on_host(trace: Trace, mounts: Mounts) -> Trace:
    """Return a container's trace with the host's paths."""
    found = Trace(gaps=list(trace.gaps), missing=trace.missing)
    for access in trace.accesses:
        path = Path(access.path)
        place = next(folder for folder in (path, *path.parents) if folder in mounts)
        source = mounts[place]
        if source is not None:
            found.accesses.append(replace(access, path=str(source.resolve() / path.relative_to(place))))
        elif access.use != "write":
            found.gaps.append(f"the build used the Docker volume at {place}")
    for source in filter(None, mounts.values()):
        found.accesses += _use_now("look", source)
    return found


def read_by_docker(container_arguments: Sequence[str]) -> list[Access]:
    """Return the reads of the host's files that the `docker` program is about to make."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--env-file", action="append", default=[], type=Path)
    given, _ = parser.parse_known_args(container_arguments)
    # A relative path names a file of the project.
    return [access for file in given.env_file if file.is_absolute() for access in _use_now("read", file)]


def _use_now(use: str, path: Path) -> list[Access]:
    """Return a use of a path, and a look at each link on the way."""
    uses = {str(each): "look" for each in (path, *path.parents) if each.is_symlink()}
    uses[os.path.realpath(path)] = use
    return [Access(kind, name, fingerprint(status_of(name))) for name, kind in uses.items()]
