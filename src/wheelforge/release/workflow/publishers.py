"""The workflow's jobs that upload to PyPI: one for each project, each in a GitHub environment of its own.

PyPI holds only one pending publisher for a repository, workflow and environment. With one environment for
all projects, a first release could create only one of them.
"""

from collections.abc import Iterable
from pathlib import Path

from wheelforge.plan.farm import Farm
from wheelforge.wheel.name import project_of


def pypi_environment(project: str, farm: Farm) -> str:
    """Name the environment from which a project is uploaded. It stays the same as the matrix grows."""
    suffixes = {chosen.cell.release_label.name_suffix for chosen in farm.cells} - {""}
    is_one_of_many = farm.folder is not None or project.endswith(tuple(suffixes))
    return f"pypi-{project}" if is_one_of_many else "pypi"


def upload_jobs(files: Iterable[Path], farm: Farm) -> list[dict[str, str]]:
    """Make an entry of a `strategy.matrix` for each project among these wheels and sdists."""
    projects = sorted({project_of(file.name) for file in files})
    return [{"name": project, "environment": pypi_environment(project, farm)} for project in projects]
