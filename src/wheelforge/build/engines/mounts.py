"""What a project brings into its container with cibuildwheel's `create_args`."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import docker
from wheelforge.build.recorder.tracer.log import fingerprint, status_of
from wheelforge.build.recorder.tracing import Access, Trace
from wheelforge.toolchain.image import engine_errors

Mounts = dict[Path, Path | None]
"""For each place in the container: the host's path, or None for a volume, which only Docker can read."""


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
