"""Running the cells of a matrix, or of all matrices of a farm, side by side.

A family is the cells that differ in Python alone. Its leader, the oldest Python, compiles first. The
followers then find its device code in the compiler cache, or its abi3 wheel ready to be tested. Downloads
run ahead in threads of their own, and the launcher's job slots keep all compilers within the machine.
"""

import contextlib
import errno
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from wheelforge.build.masked_result import mask_result
from wheelforge.build.part import PartBuild
from wheelforge.build.pipeline import CellBuild, CellResult, deliver
from wheelforge.build.remote_cache import remote_cache_for, shared_with
from wheelforge.build.session import Session
from wheelforge.build.siblings import refuse_siblings_name
from wheelforge.compiler.storage.local import mark_build_start
from wheelforge.plan.cell import Cell
from wheelforge.plan.python import PythonVersion
from wheelforge.platform import can_build_for
from wheelforge.support import process, waiting
from wheelforge.support.errors import BuildError, InputError, UnavailableError, WheelforgeError
from wheelforge.support.locks import file_lock
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.publish import finished_folder

_DOWNLOADS_AT_A_TIME = 3
_MOST_CELLS_AT_A_TIME = 8

_Prepared = Future[CellBuild | None]
"""A cell whose downloads are under way. It gives None if the cell has already ended."""


@dataclass(frozen=True)
class Work:
    """The cells to build of one matrix."""

    session: Session
    cells: Sequence[Cell]
    on_done: Callable[[CellResult], None]


_Family = tuple[Work, list[CellResult]]


def build_matrices(matrices: Sequence[Work]) -> list[list[CellResult]]:
    """The results of each matrix. All share the threads, so that one's last cell leaves no core idle."""
    results = []
    families = []
    for work in matrices:
        results.append([CellResult(cell) for cell in work.cells])
        families += [(work, family) for family in _families(work, results[-1])]
    if families:
        mark_build_start()
        _Scheduler(matrices).run(families)
    return results


def _families(work: Work, results: Sequence[CellResult]) -> list[list[CellResult]]:
    """Those that this machine can build. The other cells end here, as skipped."""
    families: dict[str, list[CellResult]] = {}
    for result in sorted(results, key=_lead_order):
        if can_build_for(result.cell.platform):
            families.setdefault(result.cell.family, []).append(result)
        else:
            result.status = "skipped"
            result.message = f"it needs an {result.cell.platform} machine"
            work.on_done(result)
    return list(families.values())


def _lead_order(result: CellResult) -> tuple[bool, PythonVersion]:
    """The oldest Python first. Free-threaded ones come last, since their wheels serve no other."""
    python = result.cell.python_version
    return python.free_threaded, python


class _Scheduler:
    def __init__(self, matrices: Sequence[Work]) -> None:
        self._on_done = {work.session: work.on_done for work in matrices}
        self._remotes = {work.session: remote_cache_for(work.session) for work in matrices}
        self._delivering = threading.Lock()
        session = matrices[0].session  # All have the same options and machine.
        width = min((session.options.jobs or session.resources.cores) + 1, _MOST_CELLS_AT_A_TIME)
        self._downloads = ThreadPoolExecutor(_DOWNLOADS_AT_A_TIME)
        self._families = ThreadPoolExecutor(width)
        self._followers = ThreadPoolExecutor(width)

    def run(self, families: list[_Family]) -> None:
        try:
            builds = []
            for work, family in families:
                builds.append([self._begin(work.session, result) for result in family])
            running = []
            for prepared in self._start_downloads(builds):
                running.append(self._families.submit(self._build_family, prepared))
            for future in running:
                waiting.result(future)
        except BaseException:
            process.stop_all()
            raise
        finally:
            for pool in (self._downloads, self._families, self._followers):
                pool.shutdown(cancel_futures=True)

    def _begin(self, session: Session, result: CellResult) -> CellBuild | None:
        """Done for every cell first, so that a stop leaves no outdated wheel of one that was waiting."""
        with self._attempt(result):
            part = session.options.part
            build = PartBuild(session, result, part) if part else CellBuild(session, result)
            build.withdraw_outdated()
            return build
        self._end(session, result, None)
        return None

    def _start_downloads(self, families: list[list[CellBuild | None]]) -> list[list[_Prepared]]:
        """Every family's first cell is prepared before any family's second."""
        prepared: list[list[_Prepared]] = [[] for _ in families]
        for rank in range(max(map(len, families))):
            for family, futures in zip(families, prepared, strict=True):
                if rank < len(family):
                    futures.append(self._downloads.submit(self._prepare, family[rank]))
        return prepared

    def _prepare(self, build: CellBuild | None) -> CellBuild | None:
        """None if nothing is left to do for the cell."""
        if build is None:
            return None
        with self._attempt(build.result):
            found = build.find()
            if found is None:
                build.prepare()
                return build
            if not build.freshness.was_tested(found):
                return build
            self._deliver(found, [build])
        self._end(build.session, build.result, build)
        return None

    def _build_family(self, prepared: list[_Prepared]) -> None:
        """The first cell that gets a wheel leads: if one fails, the next takes its place."""
        for position, future in enumerate(prepared):
            leader = future.result()
            if leader is None:
                continue
            if isinstance(leader, PartBuild):
                self._lead_parts(leader, prepared[position + 1 :])
                return
            with self._claim(leader):
                built = self._obtain(leader)
                if built is None:
                    continue
                served, followers = _split_by_wheel(built, prepared[position + 1 :])
                following = [self._followers.submit(self._follow, build) for build in followers]
                self._complete(built, [leader, *served])
            for follower in following:
                follower.result()
            return

    def _follow(self, build: CellBuild) -> None:
        with self._claim(build):
            if built := self._obtain(build):
                self._complete(built, [build])

    def _lead_parts(self, leader: PartBuild, others: list[_Prepared]) -> None:
        self._compile_share(leader)
        following = []
        for future in others:
            build = future.result()
            if not isinstance(build, PartBuild):
                continue
            if leader.serves(build):
                build.result.status = "skipped"
                build.result.message = f"its wheel is also that of {leader.workspace.cell.id}"
                self._end(build.session, build.result, build)
            else:
                following.append(self._followers.submit(self._compile_share, build))
        for follower in following:
            follower.result()

    def _compile_share(self, build: PartBuild) -> None:
        with (
            self._attempt(build.result),
            shared_with(self._remotes[build.session], build.session, build.workspace),
        ):
            build.compile_share()
        self._end(build.session, build.result, build)

    def _claim(self, build: CellBuild) -> contextlib.AbstractContextManager[object]:
        """Another run that builds the same cell waits here, and then finds it finished."""
        folder = finished_folder(build.freshness.key())
        folder.parent.mkdir(parents=True, exist_ok=True)
        return file_lock(folder)

    def _obtain(self, build: CellBuild) -> BuiltWheel | None:
        """An existing wheel, or else a new one. None if the cell failed."""
        with self._attempt(build.result):
            if found := build.find():
                return found
            with shared_with(self._remotes[build.session], build.session, build.workspace):
                return build.compile()
        self._end(build.session, build.result, build)
        return None

    def _complete(self, built: BuiltWheel, builds: list[CellBuild]) -> None:
        """The wheel is delivered only if it works in every Python that its tags claim."""
        for build in builds:
            with self._attempt(build.result):
                build.test(built)
        if _first_failure(builds) is None:
            with self._attempt(builds[0].result):
                self._deliver(built, builds)
        failed = _first_failure(builds)
        for build in builds:
            if failed and not build.result.exit_code:
                build.result.exit_code = failed.exit_code
                build.result.message = f"its wheel is also that of {failed.cell.id}, which failed"
            self._end(build.session, build.result, build)

    def _deliver(self, built: BuiltWheel, builds: list[CellBuild]) -> None:
        session = builds[0].session
        with self._delivering:
            if session.plan.farm:
                refuse_siblings_name(session.plan, session.output / built.wheel.name)
            deliver(built, builds)

    @contextlib.contextmanager
    def _attempt(self, result: CellResult) -> Iterator[None]:
        """One cell's failure goes into its result, and does not end the others."""
        start = time.monotonic()
        try:
            process.raise_if_stopping()
            yield
        except WheelforgeError as error:
            result.fail(error)
        except OSError as error:
            result.fail(from_os_error(error))
        finally:
            result.seconds += time.monotonic() - start

    def _end(self, session: Session, result: CellResult, build: CellBuild | None) -> None:
        if build:
            with self._attempt(result):
                build.withdraw_others()
                for event, _ in build.workspace.cache_uses():
                    result.steps[event] += 1
                if session.options.profile:
                    build.measure()
            build.name_empty_submodules()
            mask_result(result, build.workspace.secrets.values())
            shutil.rmtree(session.folder / result.cell.id, ignore_errors=True)
        if result.steps["damaged"]:
            session.observer.note(f"{result.cell.id}: damaged compiler cache entries were compiled again")
        if result.log and not result.log.exists():
            result.log = None
        self._on_done[session](result)


def _split_by_wheel(built: BuiltWheel, prepared: list[_Prepared]) -> tuple[list[CellBuild], list[CellBuild]]:
    """The cells that this wheel serves too, and those that need one of their own."""
    served = []
    others = []
    for future in prepared:
        build = future.result()
        if build is None:
            continue
        if build.freshness.serves(built):
            served.append(build)
        else:
            others.append(build)
    return served, others


def _first_failure(builds: list[CellBuild]) -> CellResult | None:
    for build in builds:
        if build.result.exit_code:
            return build.result
    return None


def from_os_error(error: OSError) -> WheelforgeError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return UnavailableError(
            f"{error}\n  The disk is full. Free some space; `wheelforge cache prune` may help"
        )
    if error.filename:
        return InputError(str(error))
    return BuildError(str(error))
