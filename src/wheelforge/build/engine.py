"""What the two engines have in common."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cibuildwheel.frontend import BuildFrontendConfig

from wheelforge import process
from wheelforge.build.job import Job, Toolchain
from wheelforge.build.project import Project
from wheelforge.errors import WheelforgeError
from wheelforge.matrix.cell import Cell, Variant
from wheelforge.toolchain.kit import ImageCompilers


@dataclass(frozen=True)
class Task:
    """A command in a cell's build or test environment."""

    command: Callable[[Path], Sequence[str]]
    """Given the place where it sees a copy of the project."""
    what: str
    failure: type[WheelforgeError]
    env: Mapping[str, str]
    venv: Path
    building: bool = False
    """With compilers, in the project's folder. Otherwise without them, in an empty folder."""
    interactive: bool = False

    def hand_over(self, command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> None:
        """Run an interactive task's command on the user's terminal."""
        if code := process.interactive(command, env={**env, "TERM": os.environ.get("TERM", "dumb")}, cwd=cwd):
            raise self.failure(f"{self.what} exited with {code}")


class Engine(Protocol):
    name: str

    def identity(self, cell: Cell, project: Project) -> str:
        """What the engine adds to a wheel's inputs. Refuses settings that it cannot honour."""

    def image_compilers(self, job: Job) -> ImageCompilers:
        """The image's own nvcc and gcc, once they are known to fit the cell."""

    def build(self, job: Job, toolchain: Toolchain, venv: Path, variant: Variant, output: Path) -> None:
        """Leave one repaired wheel in the output folder."""

    def run(self, job: Job, toolchain: Toolchain, task: Task) -> None:
        """The task can read the job's folder, and write to the job's `answer` file."""


def frontend(project: Project) -> BuildFrontendConfig:
    """Always `build`, without isolation: the requirements are installed beforehand, from the lock."""
    own = project.settings.build_frontend
    return BuildFrontendConfig(
        "build", ("--no-isolation", *(own.args if own.name.startswith("build") else ()))
    )
