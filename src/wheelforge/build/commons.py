"""What the matrices of a farm have in common, so that each further matrix adds only its own work."""

import functools
from pathlib import Path

import docker
from wheelforge.build.engines import container
from wheelforge.build.ownership import marks_of
from wheelforge.plan.cell import Plan
from wheelforge.support.errors import UnavailableError
from wheelforge.wheelhouse.catalog import Catalog


class Commons:
    def __init__(self, plan: Plan) -> None:
        """`plan` is any matrix of the farm, or one on its own."""
        self._marks_of = functools.partial(marks_of, farm={file.stem for file in plan.farm})
        self._catalogs: dict[Path, Catalog] = {}
        self._client: docker.DockerClient | None = None
        self._why_no_docker: str | None = None

    def catalog(self, folder: Path) -> Catalog:
        """The one catalog of an output folder."""
        return self._catalogs.setdefault(folder, Catalog(folder, self._marks_of))

    def forget_listings(self) -> None:
        for catalog in self._catalogs.values():
            catalog.forget_listing()

    def docker_client(self) -> docker.DockerClient:
        """Connect to Docker, or raise why that failed. It is tried once."""
        if self._why_no_docker is not None:
            raise UnavailableError(self._why_no_docker)
        if self._client is None:
            try:
                self._client = container.connect()
            except UnavailableError as error:
                self._why_no_docker = str(error)
                raise
        return self._client
