"""Whether the Docker engine sees the files that wheelforge asks it to mount.

In a dev container with the host's Docker socket, the engine looks for each path on the host. `--volume`
then makes an empty folder there, and mounts that.
"""

import io
import os
import tarfile
import tempfile
from pathlib import Path

import requests

import docker
from wheelforge.support.errors import UnavailableError
from wheelforge.support.folders import cache_folder
from wheelforge.toolchain.image import LABEL

_CONTAINER_FILES = (Path("/.dockerenv"), Path("/run/.containerenv"))
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST")
_EMPTY_IMAGE = "wheelforge-empty"
# From Docker's engine, and from Docker Desktop.
_NOT_FOUND = ("bind source path does not exist", "is not shared from the host")


def require_shared_cache(client: docker.DockerClient) -> None:
    """Everything that a build mounts lies in the cache folder."""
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
    """The engine looks for a bind mount's source as it creates a container, which need never start."""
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
