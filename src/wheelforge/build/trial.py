"""Installing a checked wheel in a clean environment, importing it and running its tests."""

import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelforge.build.engine import Engine, Task
from wheelforge.build.job import Job
from wheelforge.build.provision import Provision, torch_index
from wheelforge.build.smoke import import_commands, prefer_wheel, shell_command, test_command
from wheelforge.errors import CheckError, InputError
from wheelforge.toolchain import pypi
from wheelforge.toolchain.lock import PypiEntry
from wheelforge.wheel import driver
from wheelforge.wheel.contents import read_wheel


def try_wheel(job: Job, provision: Provision, engine: Engine, built: Path) -> None:
    cell, settings = job.cell, job.project.settings
    toolchain, entry = provision.toolchain(), provision.test_entry()
    job.phase("importing")
    _refuse_unpinned(job, built, entry)
    folder = job.folder / "trial"
    folder.mkdir()
    wheel, venv = Path(shutil.copy(built, folder)), folder / "venv"
    # A wheel that links the driver cannot be loaded without one, so NVIDIA's stub stands in.
    has_driver = engine.name == "local" and driver.query().devices
    env = {} if has_driver else {"LD_LIBRARY_PATH": str(toolchain.kit / "driver")}

    def install(requires: Sequence[str]) -> None:
        pypi.install(venv, requires, entry.pins, torch_index(cell, entry))

    def run(what: str, command: Callable[[Path], Sequence[str]]) -> None:
        engine.run(job, toolchain, Task(command, what, CheckError, env, venv))

    # The wheel's own requirements come alone at first, so that the test's cannot hide a missing one.
    pypi.create_venv(venv, toolchain.python / "bin" / "python")
    install([str(wheel)])
    for command in import_commands(cell, wheel):
        run("the import test", lambda _, command=command: command)  # type: ignore[misc]
    own_test = settings.test_command if settings.test_selector(job.identifier) else None
    if cell.test or own_test:
        job.phase("testing")
        install([f"{wheel}{settings.test_extras}", *cell.test_requires, *settings.test_requires])
        prefer_wheel(venv, wheel)
    if cell.test:
        run("the test", lambda project: test_command(cell, project, wheel))
    if own_test:
        run("cibuildwheel's test-command", lambda project: _project_test(job, project, wheel))


def _project_test(job: Job, project: Path, wheel: Path) -> list[str]:
    """The project's own cibuildwheel test, with what leads up to it."""
    settings = job.project.settings
    lines = [
        *(f"export {assignment}" for assignment in settings.test_environment.assignments),
        *([f"(cd {{project}} && {settings.before_test}\n)"] if settings.before_test else []),
        *(
            f'(cd {{project}} && cp -R --parents {shlex.quote(name)} "$OLDPWD")'
            for name in settings.test_sources
        ),
    ]
    text = "\n".join(["set -e", *lines, "set +e", settings.test_command or ""])
    return shell_command(text, project=project, package=project, wheel=wheel)


def _refuse_unpinned(job: Job, wheel: Path, entry: PypiEntry) -> None:
    python = job.cell.python.removesuffix("t")
    markers = {"python_version": python, "python_full_version": f"{python}.99", "extra": ""}
    for line in read_wheel(wheel).metadata.all("Requires-Dist"):
        requirement = Requirement(line)
        if requirement.url or (requirement.marker and not requirement.marker.evaluate(markers)):
            continue
        pinned = pypi.pinned_version(entry.pins, canonicalize_name(requirement.name))
        if pinned is None or not requirement.specifier.contains(pinned, prereleases=True):
            way_out = "name it in `libraries:`" if line.startswith("nvidia-") else "run `wheelforge lock`"
            raise InputError(f"the wheel requires {requirement}, which the lock does not pin: {way_out}")
