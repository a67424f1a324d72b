"""From a cell to its pins in the lock, and from those to an installed toolchain."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from wheelforge.build.conda_environments import (
    conda_pins,
    for_build_platform,
    has_extras,
    installed,
    time_limit,
)
from wheelforge.build.engines.engine import Engine, Task
from wheelforge.build.environment import matrix_environment
from wheelforge.build.workspace import Toolchain, Workspace
from wheelforge.compiler import launcher
from wheelforge.compiler.simulated_gpus.install import ensure_fake_gpus
from wheelforge.plan.cell import Cell
from wheelforge.support.digest import digest
from wheelforge.support.errors import BuildError, InputError
from wheelforge.support.redaction import MASK, redact
from wheelforge.toolchain import conda, pypi, specs, torch
from wheelforge.toolchain.cuda_home import Compilers, CondaCompilers, ensure_cuda_home
from wheelforge.toolchain.libraries import index_for_torch, library_requirements, never_bundled
from wheelforge.toolchain.lock import Lock, PypiEntry, conda_roles, pypi_key
from wheelforge.toolchain.overrides import advice_on_conflict, not_overridden, overrides, without_torch_cap
from wheelforge.toolchain.requirements import anchored, local_paths, url_of
from wheelforge.toolchain.venv import site_packages

_ASK_BACKEND = Path(__file__).with_name("scripts") / "ask_backend.py"


def torch_index(cell: Cell, entry: PypiEntry) -> pypi.Index | None:
    return pypi.Index(index_for_torch(cell), tuple(entry.from_torch_index)) if entry.torch_index else None


class Provision:
    """One cell's view of the lock. Nothing is solved or installed before it is needed."""

    def __init__(self, workspace: Workspace, lock: Lock, engine: Engine) -> None:
        self._workspace = workspace
        self._lock = lock
        self._engine = engine
        self._toolchain: Toolchain | None = None
        self._venvs: dict[str, Path] = {}
        self._unmasked: dict[str, str] = {}
        """The backend's requirements, by the form that they have in the lock."""

    @property
    def matrix_folder(self) -> Path:
        return self._lock.path.parent.resolve()

    def pin(self) -> None:
        """See that the lock holds all that the cell needs."""
        cell = self._workspace.cell
        with time_limit(self._workspace):
            for role in conda_roles(cell):
                conda_pins(self._lock, cell, role)
            if has_extras(self._lock, cell):
                conda_pins(self._lock, cell, "extras")
            self._repair_entry(cell)
            self.test_entry()

    def toolchain(self) -> Toolchain:
        if self._toolchain is None:
            self._toolchain = self._install_toolchain()
        return self._toolchain

    def cuobjdump(self) -> Path | None:
        if self._workspace.cell.cuda is None:
            return None
        return installed(self._lock, self._workspace, "cuobjdump") / "bin" / "cuobjdump"

    def build_venv(self) -> Path:
        with time_limit(self._workspace):
            return self._venv(self.build_entry())

    def versions(self) -> dict[str, str]:
        """Of the packages that shape the wheel."""
        cell = self._workspace.cell
        # Where two have a package, the later one's counts.
        roles = ["packages"] if cell.packages else []
        if has_extras(self._lock, cell):
            roles.append("extras")
        roles += ["tools", "python"]
        if cell.cuda:
            roles.append("cuobjdump")
        if not cell.image_cuda:
            roles.append("compilers")
        found: dict[str, str] = {}
        for role in roles:
            found |= conda.versions(conda_pins(self._lock, cell, role))
        return found | pypi.versions(self._repair_entry(cell).pins) | pypi.versions(self.build_entry().pins)

    def build_entry(self) -> PypiEntry:
        """The build's requirements: those written down, and those that the backend asks for."""
        cell = self._workspace.cell
        key = pypi_key(cell, "build")
        static = self._static_requires()
        _refuse_missing(local_paths(static))

        def solve() -> PypiEntry:
            with _naming_conflict(self._workspace.project.build_requires, cell):
                entry = self._resolve(cell, static)
            dynamic = not_overridden(self._ask_backend(entry, "requires"), cell)
            if dynamic:
                with _naming_conflict(dynamic, cell):
                    entry = self._resolve(cell, [*static, *self._from_project(dynamic)])
            return entry.model_copy(update={"dynamic": self._masked(dynamic)})

        as_written = [*specs.FRONTEND, *self._workspace.project.build_requires, *cell.build_requires]
        as_written += [f"override: {line}" for line in overrides(cell)]
        entry = self._lock.pypi(key, [*as_written, *torch.requirement(cell)], solve)
        return self._lock.with_paths(key, local_paths([*static, *self._from_project(entry.dynamic)]))

    def test_entry(self) -> PypiEntry:
        """All that the wheel may come to require, and what its test does."""
        workspace = self._workspace
        cell = workspace.cell
        build = self.build_entry()
        built_with = {} if cell.image_cuda else conda.versions(conda_pins(self._lock, cell, "compilers"))
        requires = [
            *without_torch_cap(workspace.project.dependencies or (), cell),
            *self.torch_requirement(),
            *library_requirements(cell, ("cudart", *cell.libraries), built_with | pypi.versions(build.pins)),
            *cell.test_requires,
            *workspace.project.settings.test_requires,
        ]

        def solve() -> PypiEntry:
            dynamic = (
                self._ask_backend(build, "dependencies") if workspace.project.dependencies is None else []
            )
            dynamic = without_torch_cap(dynamic, cell)
            own = [*(workspace.project.dependencies or ()), *dynamic]
            with _naming_conflict(own, dataclasses.replace(cell, build_requires=())):
                if build.torch_index:
                    resolution = torch.resolve_with_index(cell, [*requires, *dynamic], self._python())
                else:
                    resolution = pypi.resolve([*requires, *dynamic], self._python(), cell.platform)
            return _entry_for(resolution).model_copy(update={"dynamic": self._masked(dynamic)})

        return self._lock.pypi(pypi_key(cell, "test"), requires, solve)

    def torch_requirement(self) -> list[str]:
        """The release that the build sees, without the label of its CUDA."""
        version = pypi.pinned_version(self.build_entry().pins, "torch")
        if not (version and self._workspace.cell.torch):
            return []
        return [f"torch=={version.partition('+')[0]}"]

    def _install_toolchain(self) -> Toolchain:
        workspace = self._workspace
        tools = installed(self._lock, workspace, "tools")
        with time_limit(workspace):
            entry = self._repair_entry(for_build_platform(workspace.cell))
            repair = pypi.shared_venv(tools / "bin" / "python", entry.requires, entry.pins)
        compilers: Compilers
        prefixes: tuple[Path, ...] = ()
        if workspace.cell.image_cuda:
            compilers = self._engine.image_compilers(workspace)
        else:
            roles = ["compilers", "old-runtime"]
            if workspace.cell.cuda:
                roles.append("cuobjdump")
            if has_extras(self._lock, for_build_platform(workspace.cell)):
                roles.append("extras")
            prefixes = tuple(installed(self._lock, workspace, role) for role in roles)
            compilers = CondaCompilers(*prefixes)
        excluded = never_bundled(with_torch=workspace.cell.torch is not None)
        target = for_build_platform(workspace.cell).platform
        cuda_home = ensure_cuda_home(
            compilers, target, tools, repair, Path(launcher.__file__).parent, excluded
        )
        packages = installed(self._lock, workspace, "packages") if workspace.cell.packages else None
        fake_gpus = None
        if workspace.cell.cuda:
            fake_gpus = ensure_fake_gpus(tools, None if workspace.cell.image_cuda else cuda_home)
        python = installed(self._lock, workspace, "python")
        return Toolchain(cuda_home, python, prefixes, tools, repair, packages, fake_gpus)

    def _python(self) -> Path:
        return installed(self._lock, self._workspace, "python") / "bin" / "python"

    def _static_requires(self) -> list[str]:
        cell = self._workspace.cell
        from_matrix = [*not_overridden(cell.build_requires, cell), *overrides(cell)]
        return [
            *specs.FRONTEND,
            *self._from_project(not_overridden(self._workspace.project.build_requires, cell)),
            *(anchored(line, self._lock.path.parent) for line in from_matrix),
            *torch.requirement(cell),
        ]

    def _from_project(self, requires: Sequence[str]) -> list[str]:
        return [anchored(line, self._workspace.source.folder) for line in requires]

    def _masked(self, dynamic: Sequence[str]) -> list[str]:
        """The backend's requirements as the lock may hold them."""
        secrets = self._workspace.secrets.values()
        masked = []
        for line in dynamic:
            safe = redact(line, secrets) if url_of(line) else line
            self._unmasked[safe] = line
            masked.append(safe)
        return masked

    def _dynamic_requires(self, entry: PypiEntry) -> list[str]:
        """The lock holds no secret, so the backend is asked again for a requirement that has one."""
        masked = [line for line in entry.dynamic if MASK in line]
        if not self._unmasked.keys() >= set(masked):
            self._masked(self._ask_backend(entry.model_copy(update={"dynamic": []}), "requires"))
        for line in masked:
            if line not in self._unmasked:
                raise InputError(
                    f"{self._lock.path} has the build requirement {line}, which the backend does not ask "
                    "for now: set the variable that holds its token, or run `wheelforge lock`"
                )
        return self._from_project([self._unmasked.get(line, line) for line in entry.dynamic])

    def _repair_entry(self, cell: Cell) -> PypiEntry:
        def solve() -> PypiEntry:
            python = installed(self._lock, self._workspace, "tools") / "bin" / "python"
            return _entry_for(pypi.resolve(specs.REPAIR_TOOLS, python, cell.platform))

        return self._lock.pypi(pypi_key(cell, "repair"), specs.REPAIR_TOOLS, solve)

    def _resolve(self, cell: Cell, requires: Sequence[str]) -> PypiEntry:
        python = self._python()
        self._workspace.phase("resolving requirements")
        resolution = torch.resolve_for_cell(cell, requires, python)
        return _entry_for(resolution).model_copy(update={"paths": self._lock.stored_paths(resolution.paths)})

    def _venv(self, entry: PypiEntry) -> Path:
        """A shared virtual environment with the build's requirements, at the entry's pins."""
        cell = self._workspace.cell
        requires = [*self._static_requires(), *self._dynamic_requires(entry)]
        key = digest(requires, entry.pins)
        if key not in self._venvs:
            python = self._python()
            contents = self._lock.path_digests(entry)
            self._workspace.phase("installing requirements")
            venv = pypi.shared_venv(python, requires, entry.pins, torch_index(cell, entry), contents)
            if cell.torch:
                torch.check_installed(cell, entry.pins, site_packages(venv))
            self._venvs[key] = venv
        return self._venvs[key]

    def _ask_backend(self, entry: PypiEntry, question: str) -> list[str]:
        """This runs the project's code, so it goes through the engine."""
        workspace = dataclasses.replace(self._workspace, cell=for_build_platform(self._workspace.cell))
        if workspace.cell != self._workspace.cell:
            here = self._resolve(workspace.cell, [*self._static_requires(), *self._dynamic_requires(entry)])
            entry = here.model_copy(update={"dynamic": entry.dynamic})
        venv = self._venv(entry)
        settings = workspace.project.settings
        self._workspace.phase("asking the build backend")
        workspace.answer.write_text("[]")
        script = _ASK_BACKEND.read_text()
        command = ["python", "-I", "-c", script, question, str(workspace.answer), settings.test_extras]
        env = matrix_environment(workspace.cell.build_specs[0])
        task = Task(lambda _: command, "asking the build backend", BuildError, env, venv, building=True)
        try:
            self._engine.run(workspace, self.toolchain(), task)
        except BuildError:
            # The backend may need what these hooks make; the build itself will tell what is missing.
            if not (settings.before_all or settings.before_build):
                raise
        return [str(Requirement(line)) for line in json.loads(workspace.answer.read_bytes())]


@contextlib.contextmanager
def _naming_conflict(from_project: Sequence[str], cell: Cell) -> Iterator[None]:
    try:
        yield
    except pypi.NoSolutionError as error:
        from_matrix = [*torch.requirement(cell), *cell.build_requires]
        advice = advice_on_conflict(not_overridden(from_project, cell), from_matrix, cell)
        raise pypi.NoSolutionError(f"{error}{redact(advice)}") from None


def _entry_for(resolution: pypi.Resolution) -> PypiEntry:
    own = list(resolution.index.packages) if resolution.index else []
    return PypiEntry(requires=[], torch_index=bool(own), from_torch_index=own, pins=resolution.pins)


def _refuse_missing(paths: Mapping[str, Path]) -> None:
    for name, path in paths.items():
        if not path.exists():
            raise InputError(
                f"the build requirement {name} is given by the path {path}, which does not exist"
            )
