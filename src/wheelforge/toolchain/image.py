"""Builder images: the default one, made from docker/Dockerfile, and the user's own."""

import contextlib
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import requests

import docker
from wheelforge.platform import Platform
from wheelforge.support import process
from wheelforge.support.digest import digest
from wheelforge.support.errors import UnavailableError
from wheelforge.support.redaction import redact

LABEL = "org.wheelforge"
"""On every image and container that wheelforge makes. It touches no others."""


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    """Turn an error of Docker's client into the UnavailableError "Docker cannot `doing`"."""
    try:
        yield
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise UnavailableError(redact(f"Docker cannot {doing}: {error}")) from None


def dockerfile() -> Path:
    """Return the default image's Dockerfile. An editable install has it outside the package."""
    packaged = Path(__file__).with_name("Dockerfile")
    return packaged if packaged.exists() else Path(__file__).parents[3] / "docker" / "Dockerfile"


def default_image(
    client: docker.DockerClient,
    build_platform: Platform,
    pins: object,
    install: Callable[[], tuple[Path, Path]],
) -> str:
    """Return the tag of the default image, and build it if Docker lacks it.

    The tag is a hash of `pins` and the Dockerfile. `install` gives the base and old-runtime prefixes.
    """
    tag = f"wheelforge-builder:{digest(pins, dockerfile().read_text())[:16]}"
    with engine_errors("build the builder image"):
        if client.images.list(tag):
            return tag
        with tempfile.TemporaryFile() as context:
            with tarfile.open(fileobj=context, mode="w") as archive:
                _write_context(archive, build_platform, *install())
            context.seek(0)
            events = client.api.build(
                fileobj=context, custom_context=True, tag=tag, network_mode="none", forcerm=True, decode=True
            )
            _follow(events)
    return tag


def user_image_id(client: docker.DockerClient, name: str) -> str:
    """Return the id of an image, and pull it if Docker lacks it."""
    with engine_errors(f"find or pull the image {name}"):
        try:
            return str(client.images.get(name).id)
        except docker.errors.ImageNotFound:
            _follow(client.api.pull(name, stream=True, decode=True))
            return str(client.images.get(name).id)


def _follow(events: Iterator[dict[str, str]]) -> None:
    """Wait for a build or pull to end, and raise the error that it reports."""
    for event in events:
        process.raise_if_stopping()
        if "error" in event:
            raise docker.errors.DockerException(event["error"])


def _write_context(archive: tarfile.TarFile, build_platform: Platform, base: Path, old_runtime: Path) -> None:
    """Write the build context: the Dockerfile, and the programs and libraries that it copies."""

    def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        process.raise_if_stopping()
        member.uid = member.gid = 0
        return member

    def add(path: Path, name: str) -> None:
        archive.add(path, name, filter=owned_by_root)

    add(dockerfile(), "Dockerfile")
    for folder in ("bin", "lib", "libexec"):
        if (base / folder).exists():
            add(base / folder, f"base/{folder}")
    for library in (base / build_platform.triplet / "sysroot" / "lib64").glob("*.so*"):
        add(library, f"system/{library.name}")
    for library in (
        base / "lib/libz.so.1",
        old_runtime / "lib/libstdc++.so.6",
        old_runtime / "lib/libgcc_s.so.1",
    ):
        add(library.resolve(), f"system/{library.name}")
    # Arm's loader is looked for in /lib.
    link = tarfile.TarInfo("links/lib")
    link.type = tarfile.SYMTYPE
    link.linkname = "lib64"
    archive.addfile(link)
