"""One nox session for each cell of a matrix."""

import sys
from pathlib import Path

import nox

from wheelforge.matrix.load import load_farm
from wheelforge.plan.bundle import Bundle, bundles_of
from wheelforge.plan.cell import Plan
from wheelforge.plan.farm import FailedMatrix, MatrixCell, qualified


def add_sessions(matrix: str | Path | None = None) -> None:
    """Add a session for each cell of a matrix or farm. Call this in a noxfile.

    Each is named `build-CELL`, and tagged `build` and by its CUDA (`cu129`), SM set and Python (`cp312`).
    In a farm it is named `build-NAME-CELL`, and tagged by NAME too. A bundle has a session as well, which
    builds all of its cells and is tagged `bundle`. Arguments after `--` go to `wheelforge build`.
    """
    farm = load_farm(None if matrix is None else Path(matrix))
    path = farm.folder or farm.plans[0].path
    for cell in farm.cells:
        _add_session(path.resolve(), cell)
    for plan in farm.plans:
        for bundle in bundles_of(plan.cells):
            _add_bundle_session(path.resolve(), plan, bundle)
    for failed in farm.failed:
        _add_failing_session(failed)


def _add_session(matrix: Path, chosen: MatrixCell) -> None:
    def build(session: nox.Session) -> None:
        _build(session, matrix, [chosen.id])

    cell = chosen.cell
    build.__doc__ = f"Build and check the wheel for {' '.join(map(str, cell.targets))}."
    tags = ["build", cell.cuda_tag, cell.sm_set, cell.python_tag, cell.platform]
    if cell.torch:
        tags.append(f"torch{cell.torch}")
    if chosen.plan.farm:
        tags.append(chosen.plan.name)
    nox.session(name=f"build-{chosen.id.replace('/', '-')}", venv_backend="none", tags=tags)(build)


def _add_bundle_session(matrix: Path, plan: Plan, bundle: Bundle) -> None:
    def build(session: nox.Session) -> None:
        _build(session, matrix, [qualified(plan, cell.id) for cell in bundle.cells])

    build.__doc__ = f"Build and check one wheel of {', '.join(bundle.builds)}."
    name = qualified(plan, bundle.id).replace("/", "-")
    nox.session(name=f"build-{name}", venv_backend="none", tags=["bundle"])(build)


def _build(session: nox.Session, matrix: Path, cell_ids: list[str]) -> None:
    command = [sys.executable, "-m", "wheelforge", "build", f"--matrix={matrix}"]
    command += [f"--only={cell_id}" for cell_id in cell_ids]
    session.run(*command, *session.posargs, external=True)


def _add_failing_session(failed: FailedMatrix) -> None:
    def build(session: nox.Session) -> None:
        """Fail, since this matrix cannot be read."""
        session.error(str(failed.error))

    nox.session(name=f"build-{failed.name}", venv_backend="none", tags=["build", failed.name])(build)
