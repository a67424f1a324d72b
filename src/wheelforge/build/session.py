"""What the cells of one run share: the source, the lock, the engine and the scratch folder."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelforge.build.commons import Commons
from wheelforge.build.engines import container
from wheelforge.build.engines.engine import Engine
from wheelforge.build.engines.local import LocalEngine
from wheelforge.build.ownership import Owner
from wheelforge.build.provision import builder_image
from wheelforge.build.runs import new_run
from wheelforge.build.workspace import Workspace
from wheelforge.compiler.parts import Part
from wheelforge.compiler.profile import job_count, load_history
from wheelforge.plan.cell import Cell, Plan
from wheelforge.platform import build_platform, can_build_for
from wheelforge.project.pyproject import read_project
from wheelforge.project.sources.tree import copy_source, read_source
from wheelforge.support import resources
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.errors import UnavailableError
from wheelforge.support.folders import cache_folder
from wheelforge.toolchain.image import dockerfile
from wheelforge.toolchain.lock import Lock, LockMode, lock_path
from wheelforge.wheelhouse import host_inputs
from wheelforge.wheelhouse.bundle import UNMERGED, is_merged_as_planned
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.publish import withdraw
from wheelforge.wheelhouse.staleness import changed_inputs


@dataclass(frozen=True)
class Options:
    output: Path = Path("wheelhouse")
    engine: str = "auto"
    lock: LockMode = "extend"
    use_cache: bool = True
    jobs: int | None = None
    time_limit: int | None = None
    part: Part | None = None
    profile: bool = False


@dataclass(frozen=True)
class Observer:
    phase: Callable[[Cell, str, int, int], None]
    """A cell's present step, and how many of how many parts are done where that is known."""
    note: Callable[[str], None]


class Session:
    def __init__(
        self,
        plan: Plan,
        options: Options,
        observer: Observer,
        folder: Path,
        building: Sequence[Cell] = (),
        commons: Commons | None = None,
    ) -> None:
        self.plan = plan
        self.options = options
        self.observer = observer
        self.folder = folder
        self.commons = commons or Commons(plan)
        self.wheelhouse = options.output.resolve()
        self.output = (
            self.wheelhouse / UNMERGED if any(cell.bundle for cell in plan.cells) else self.wheelhouse
        )
        """Where the cells put their own wheels."""
        self.deadline = None if options.time_limit is None else time.monotonic() + options.time_limit
        # Where the source needs no lock, stale wheels are withdrawn even if the lock is damaged.
        lock = Lock(lock_path(plan.path), options.lock) if plan.source.origin else None
        self.source = read_source(
            plan, self.wheelhouse, use_cache=options.use_cache, lock=lock, note=observer.note
        )
        self.owner = Owner(plan, self.source.folder, self.wheelhouse)
        self.earlier = self._earlier_wheels(building)
        """What the output folder held for these cells when the run began, without the kernels' names."""
        self._withdraw_outdated(building)
        self.lock = lock or Lock(lock_path(plan.path), options.lock)
        self.resources = resources.available()
        self.engine = self._choose_engine()
        self.compiled: set[str] = set()
        """The SHA-256 of each wheel that this run has made."""
        self._copying = threading.Lock()
        self._compares_times = True
        self._host_changes: dict[str, list[str]] = {}

    def workspace(self, cell: Cell) -> Workspace:
        log_folder = cache_folder() / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{self.folder.name}"
        history = load_history(self.plan, cell)
        return Workspace(
            cell=cell,
            source=self.source,
            project=read_project(self.source.folder, cell),
            run=self.folder,
            snapshot=self._snapshot,
            log=log_folder / f"{cell.id}.log",
            report=functools.partial(self.observer.phase, cell),
            jobs=self.options.jobs or job_count(cell, self.resources, history),
            use_cache=self.options.use_cache,
            deadline=self.deadline,
            profile=self.options.profile,
            long_files=history.long_files,
        )

    def context(self, workspace: Workspace) -> str:
        """What decides a wheel besides its source, settings and lock."""
        repository = self.source.repository and replace(self.source.repository, root=Path())
        engine = self.engine.identity(workspace.cell, workspace.project)
        return digest(_own_code(), engine, repository, self.source.epoch, workspace.secrets)

    def file_order(self) -> str:
        """The hash of the files' order by age, or nothing if the project shows no sign of comparing times."""
        self._snapshot()
        return self.source.order_digest if self._compares_times else ""

    def host_changes(self, recorded: Mapping[str, str]) -> list[str]:
        """Cells mostly read the same files of the host, so each record is looked at once in a run."""
        key = digest(recorded)
        if key not in self._host_changes:
            self._host_changes[key] = host_inputs.changed(recorded)
        return self._host_changes[key]

    def wheels_in(self, folder: Path, cells: Iterable[Cell]) -> list[BuiltWheel]:
        """The wheels in an output folder that may be this matrix's for one of the cells."""
        return self.commons.catalog(folder).wheels(*self.owner.marks(cells))

    def withdraw(
        self,
        folder: Path,
        cells: Iterable[Cell],
        is_stale: Callable[[BuiltWheel], bool],
        *,
        quiet: bool = False,
    ) -> None:
        """Remove those of `wheels_in` that are stale."""
        note = (lambda text: None) if quiet else self.observer.note
        withdraw(self.commons.catalog(folder), is_stale, note, self.owner.marks(cells))

    def _earlier_wheels(self, cells: Sequence[Cell]) -> list[BuiltWheel]:
        """A bundle counts as the wheels that it was made of."""
        wheels = []
        for folder in dict.fromkeys([self.output, self.wheelhouse]) if cells else ():
            for built in self.wheels_in(folder, cells):
                for manifest in built.manifest.builds or [built.manifest]:
                    wheels.append(BuiltWheel(built.wheel, manifest.model_copy(update={"kernels": {}})))
        return wheels

    def _withdraw_outdated(self, cells: Sequence[Cell]) -> None:
        """Runs before anything can fail, so it judges by the source and the matrix alone."""
        native = [cell for cell in cells if can_build_for(cell.platform)]

        def is_outdated(built: BuiltWheel) -> bool:
            served = [cell for cell in native if self.owner.owns(built, cell)]
            if not served:
                return False
            if served[0].bundle and built.wheel.parent == self.wheelhouse:
                is_as_planned = all(is_merged_as_planned(built.manifest, cell, self.plan) for cell in served)
                return not is_as_planned or built.manifest.source != self.source.digest
            return bool(changed_inputs(built.manifest, source=self.source.digest, cells=served))

        if self.earlier:
            for folder in dict.fromkeys([self.output, self.wheelhouse]):
                self.withdraw(folder, native, is_outdated)

    def _snapshot(self) -> Path:
        copy = self.folder / "source"
        with self._copying:
            if not copy.exists():
                draft = self.folder / f"source-{time.monotonic_ns()}"
                self._compares_times = copy_source(self.source, draft).compares
                draft.rename(copy)
        return copy

    def _choose_engine(self) -> Engine:
        if self.options.engine == "local":
            return LocalEngine()
        try:
            client = self.commons.docker_client()
        except UnavailableError as error:
            if self.options.engine == "docker":
                raise UnavailableError(f"{error}\n  --engine local builds without Docker") from None
            self.observer.note(f"engine: local, since {error}")
            return LocalEngine()
        if self.options.engine == "auto":
            self.observer.note("engine: docker")
        return container.DockerEngine(client, functools.partial(builder_image, client, self.lock))


@contextlib.contextmanager
def open_session(
    plan: Plan, options: Options, observer: Observer, building: Sequence[Cell] = ()
) -> Iterator[Session]:
    """`building` are the cells whose wheels the run is going to replace."""
    build_platform()  # Refuses a machine for which there are no toolchains.
    with new_run() as folder:
        yield Session(plan, options, observer, folder, building)


@functools.cache
def _own_code() -> str:
    """The hash of wheelforge itself: other code may build otherwise, whatever its version number says."""
    package = Path(__file__).parents[1]
    files = {}
    for path in package.rglob("*"):
        name = path.relative_to(package)
        if path.is_file() and "__pycache__" not in name.parts:
            files[str(name)] = file_digest(path)
    # An editable install has the Dockerfile outside the package.
    files["toolchain/Dockerfile"] = file_digest(dockerfile())
    return digest(files)
