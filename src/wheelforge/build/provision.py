"""From a cell to its pins in the lock, and from those to an installed toolchain."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

import docker
from wheelforge.build import launcher
from wheelforge.build.engine import Engine, Task
from wheelforge.build.job import Job, Toolchain, matrix_environment
from wheelforge.digest import digest
from wheelforge.errors import BuildError, InputError
from wheelforge.matrix.cell import Cell
from wheelforge.toolchain import conda, pypi, specs
from wheelforge.toolchain.image import default_image
from wheelforge.toolchain.kit import Compilers, CondaCompilers, ensure_kit
from wheelforge.toolchain.libraries import LIBRARIES, index_for_torch, never_bundled
from wheelforge.toolchain.lock import CondaEntry, Lock, PypiEntry, conda_key, conda_roles, pypi_key

_ASK_BACKEND = Path(__file__).with_name("scripts") / "ask_backend.py"


def conda_pins(lock: Lock, cell: Cell, role: str) -> conda.Pins:
    wanted = {
        "compilers": specs.compiler_specs(cell.cuda, cell.platform, cell.libraries),
        "cuobjdump": specs.cuobjdump_specs(cell.cuda),
        "image": specs.image_specs(cell.platform),
        "old-runtime": specs.OLD_RUNTIME,
        "python": specs.python_specs(cell.python),
        "tools": specs.TOOLS,
    }[role]

    def solve() -> CondaEntry:
        return CondaEntry(requires=[], pins=conda.solve(wanted, cell.platform))

    return lock.conda(conda_key(cell, role), wanted, solve).pins


def installed(lock: Lock, job: Job, role: str) -> Path:
    """The prefix for this machine's CPU. Another platform's cell borrows it to ask the build backend."""
    return conda.install(conda_pins(lock, _on_host(job.cell), role), role, job.report)


def builder_image(client: docker.DockerClient, lock: Lock, job: Job) -> str:
    def install() -> tuple[Path, Path]:
        prefixes = installed(lock, job, "image"), installed(lock, job, "old-runtime")
        job.phase("building the image")
        return prefixes

    return default_image(
        client, [conda_pins(lock, _on_host(job.cell), r) for r in ("image", "old-runtime")], install
    )


def torch_index(cell: Cell, entry: PypiEntry) -> str | None:
    return index_for_torch(cell) if entry.torch_index else None


class Provision:
    """One cell's view of the lock. Nothing is solved or installed before it is needed."""

    def __init__(self, job: Job, lock: Lock, engine: Engine) -> None:
        self._job, self._lock, self._engine = job, lock, engine
        self._toolchain: Toolchain | None = None
        self._venvs: dict[str, Path] = {}

    def pin(self) -> None:
        """See that the lock holds all that the cell needs."""
        cell = self._job.cell
        for role in conda_roles(cell):
            conda_pins(self._lock, cell, role)
        self._repair_entry(cell)
        self.test_entry()

    def toolchain(self) -> Toolchain:
        if self._toolchain is None:
            job, lock = self._job, self._lock
            tools = installed(lock, job, "tools")
            entry = self._repair_entry(_on_host(job.cell))
            repair = pypi.shared_venv(tools / "bin" / "python", entry.requires, entry.pins)
            compilers: Compilers
            if job.cell.image_cuda:
                compilers, prefixes = self._engine.image_compilers(job), []
            else:
                prefixes = [installed(lock, job, role) for role in ("compilers", "old-runtime")]
                compilers = CondaCompilers(*prefixes)
            excluded = never_bundled(with_torch=job.cell.torch is not None)
            kit = ensure_kit(compilers, tools, repair, Path(launcher.__file__).parent, excluded)
            self._toolchain = Toolchain(kit, installed(lock, job, "python"), tuple(prefixes), (tools, repair))
        return self._toolchain

    def cuobjdump(self) -> Path:
        return installed(self._lock, self._job, "cuobjdump") / "bin" / "cuobjdump"

    def build_venv(self) -> Path:
        return self._venv(self.build_entry())

    def versions(self) -> dict[str, str]:
        """Of the packages that shape the wheel."""
        cell = self._job.cell
        found: dict[str, str] = {}
        for role in ("tools", "python", "cuobjdump", *([] if cell.image_cuda else ["compilers"])):
            found |= conda.versions(conda_pins(self._lock, cell, role))
        for pin in (*self._repair_entry(cell).pins, *self.build_entry().pins):
            found[pin.partition("==")[0]] = pin.partition("==")[2]
        return found

    def build_entry(self) -> PypiEntry:
        def solve() -> PypiEntry:
            entry = self._resolve(self._build_requires(), self._job.cell.platform)
            dynamic = self._ask_backend(entry, "requires")
            if dynamic:
                entry = self._resolve([*self._build_requires(), *dynamic], self._job.cell.platform)
            return entry.model_copy(update={"dynamic": dynamic})

        return self._lock.pypi(pypi_key(self._job.cell, "build"), self._build_requires(), solve)

    def test_entry(self) -> PypiEntry:
        """All that the wheel may come to require, and what its test does."""
        job, cell, build = self._job, self._job.cell, self.build_entry()
        built_with = {} if cell.image_cuda else conda.versions(conda_pins(self._lock, cell, "compilers"))
        runtime = [LIBRARIES[name] for name in ("cudart", *cell.libraries)]
        requires = [
            *(job.project.dependencies or ()),
            *self.torch_requirement(),
            *(library.requirement(cell.cuda, built_with.get(library.conda)) for library in runtime),
            *cell.test_requires,
            *job.project.settings.test_requires,
        ]

        def solve() -> PypiEntry:
            dynamic = self._ask_backend(build, "dependencies") if job.project.dependencies is None else []
            python = self.toolchain().python / "bin" / "python"
            pins = pypi.resolve([*requires, *dynamic], python, cell.platform, torch_index(cell, build))
            return PypiEntry(requires=[], dynamic=dynamic, torch_index=build.torch_index, pins=pins)

        return self._lock.pypi(pypi_key(cell, "test"), requires, solve)

    def torch_requirement(self) -> list[str]:
        """The release that the build sees, without the label of its CUDA."""
        version = pypi.pinned_version(self.build_entry().pins, "torch")
        return [f"torch=={version.partition('+')[0]}"] if version and self._job.cell.torch else []

    def _build_requires(self) -> list[str]:
        cell = self._job.cell
        torch = [f"torch=={cell.torch}{'.*' if cell.torch.count('.') == 1 else ''}"] if cell.torch else []
        return [*specs.FRONTEND, *self._job.project.build_requires, *cell.build_requires, *torch]

    def _repair_entry(self, cell: Cell) -> PypiEntry:
        def solve() -> PypiEntry:
            python = installed(self._lock, self._job, "tools") / "bin" / "python"
            return PypiEntry(requires=[], pins=pypi.resolve(specs.REPAIR_TOOLS, python, cell.platform))

        return self._lock.pypi(pypi_key(cell, "repair"), specs.REPAIR_TOOLS, solve)

    def _resolve(self, requires: Sequence[str], cpu: str) -> PypiEntry:
        """With torch from the usual index if that build is for the cell's CUDA, else from the torch index."""
        cell, python = self._job.cell, self.toolchain().python / "bin" / "python"
        self._job.phase("resolving requirements")
        if not (cell.torch and cell.torch_index):
            pins = pypi.resolve(requires, python, cpu)
            if not cell.torch or _torch_cuda(pins) == str(cell.cuda):
                return PypiEntry(requires=[], pins=pins)
        pins = pypi.resolve(requires, python, cpu, index_for_torch(cell))
        cuda = _torch_cuda(pins)
        if cuda and cuda.partition(".")[0] != str(cell.cuda.major):
            raise InputError(
                f"the torch {cell.torch} that the index offers is for CUDA {cuda}, not {cell.cuda}"
            )
        return PypiEntry(requires=[], torch_index=True, pins=pins)

    def _venv(self, entry: PypiEntry) -> Path:
        python = self.toolchain().python / "bin" / "python"
        requires, index = [*self._build_requires(), *entry.dynamic], torch_index(self._job.cell, entry)
        key = digest(requires, entry.pins)
        if key not in self._venvs:
            self._job.phase("installing requirements")
            self._venvs[key] = pypi.shared_venv(python, requires, entry.pins, index)
        return self._venvs[key]

    def _ask_backend(self, entry: PypiEntry, question: str) -> list[str]:
        """This runs the project's code, so it goes through the engine."""
        job = dataclasses.replace(self._job, cell=_on_host(self._job.cell))
        if job.cell != self._job.cell:
            here = self._resolve([*self._build_requires(), *entry.dynamic], job.cell.platform)
            entry = here.model_copy(update={"dynamic": entry.dynamic})
        venv, settings = self._venv(entry), job.project.settings
        self._job.phase("asking the build backend")
        job.answer.write_text("[]")
        command = [
            "python",
            "-I",
            "-c",
            _ASK_BACKEND.read_text(),
            question,
            str(job.answer),
            settings.test_extras,
        ]
        env = matrix_environment(job.cell.variants[0])
        task = Task(lambda _: command, "asking the build backend", BuildError, env, venv, building=True)
        try:
            self._engine.run(job, self.toolchain(), task)
        except BuildError:
            # The backend may need what these hooks make; the build itself will tell what is missing.
            if not (settings.before_all or settings.before_build):
                raise
        return [str(Requirement(line)) for line in json.loads(job.answer.read_bytes())]


def _on_host(cell: Cell) -> Cell:
    return dataclasses.replace(cell, platform=conda.host_platform())


def _torch_cuda(pins: pypi.Pins) -> str | None:
    version = pypi.pinned_version(pins, r"nvidia-cuda-runtime(-cu\d+)?")
    return version and ".".join(version.split(".")[:2])
