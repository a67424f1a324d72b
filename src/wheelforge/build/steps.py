"""The steps of one cell's build.

`build_cell` lists them in order. Before it, `start` and `withdraw_outdated` run for all cells at once, and
`prepare` does the downloads while other cells compile.
"""

import collections
import contextlib
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelforge.binary.inventory import Inventory
from wheelforge.build.compiling import compile_wheels
from wheelforge.build.finish import finish
from wheelforge.build.freshness import Freshness
from wheelforge.build.guards import refuse_faulty_wheel, refuse_unstaged
from wheelforge.build.install_test import run_install_test
from wheelforge.build.provision import Provision
from wheelforge.build.recorder.inputs import Inputs, inputs_of
from wheelforge.build.remote_cache import shared_with
from wheelforge.build.result import Attempt, CellResult, Profile, attempt
from wheelforge.build.scheduler import Share
from wheelforge.build.session import Session
from wheelforge.build.workspace import Workspace
from wheelforge.check.contents import Reader
from wheelforge.check.judge import check_file
from wheelforge.check.result import FileResult
from wheelforge.compiler.profile import advice_on, load_history, store_history
from wheelforge.compiler.remote import RemoteCache
from wheelforge.plan.cell import Cell
from wheelforge.plan.digest import settings_digest
from wheelforge.plan.question import question_for
from wheelforge.support.digest import file_digest
from wheelforge.support.errors import BuildError, CheckError, WheelforgeError
from wheelforge.support.locks import file_lock
from wheelforge.wheelhouse import host_inputs
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.manifest import Manifest
from wheelforge.wheelhouse.output import OutputFolder, finished_folder
from wheelforge.wheelhouse.variant import make_variant

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CellBuild:
    """What a cell's steps work with, and what `prepare` has found out."""

    session: Session
    workspace: Workspace
    provision: Provision
    freshness: Freshness
    remote_cache: RemoteCache
    finished: BuiltWheel | None = None
    """A current wheel that has passed this cell's tests in an earlier run."""
    stale: str | None = None
    """Why the cell has to be compiled."""
    seconds: float = 0.0
    error: WheelforgeError | None = None

    @property
    def cell(self) -> Cell:
        return self.workspace.cell

    @property
    def needs_turn(self) -> bool:
        """Whether something is left to compile or to test."""
        return self.finished is None and self.error is None

    def after(self, steps: Attempt) -> "CellBuild":
        """Add the time of some steps, and their failure."""
        return replace(self, seconds=self.seconds + steps.seconds, error=steps.error or self.error)


def build_cell(build: CellBuild, share: Share[CellBuild]) -> list[CellResult]:
    """Compile, label, check, test and deliver a cell's wheel. `prepare` has pinned and installed its tools.

    Returns the cell's result, and those of the other Pythons that its wheel serves, as an abi3 wheel does.
    """
    if build.error:
        return _end([build])
    check = None
    with _claim(build):
        with attempt() as making:
            built = build.finished or _find_wheel(build)
            if built is None:
                build = replace(build, stale=build.stale or _say_why_stale(build))
                with shared_with(build.remote_cache, build.session, build.workspace):
                    build = replace(build, workspace=build.workspace.with_timeout())
                    wheels = compile_wheels(build.session, build.workspace, build.provision)
                inputs = _record_inputs(build)
                wheel = _label(build, wheels)
                check = _check(build, wheel)
                refuse_faulty_wheel(build.workspace, wheel, check)
                wheel = _as_variant_if_asked(build, wheel)
                built = BuiltWheel(wheel, _manifest(build, wheel, check, inputs))
        build = build.after(making)
        if build.error or built is None:
            return _end([build], check)

        # The wheel is delivered only if it works in every Python that it serves.
        others = share(lambda other: other.freshness.serves(built, compiled={built.manifest.sha256}))
        served = [each.after(_test(each, built)) for each in (build, *others)]
        if any(each.error for each in served):
            return _end(served, check)

        with attempt() as delivering:
            wheel = _deliver(built, served)
        served[0] = served[0].after(delivering)
        return _end(served, check, None if delivering.error else replace(built, wheel=wheel))


def start(session: Session, cell: Cell, remote_cache: RemoteCache) -> CellBuild:
    """Gather what the cell's steps work with. This reads the project's settings, and downloads nothing."""
    workspace = session.workspace(cell)
    provision = Provision(workspace, session.lock, session.engine)
    freshness = Freshness(session, cell, session.context(workspace))
    return CellBuild(session, workspace, provision, freshness, remote_cache)


def withdraw_outdated(build: CellBuild) -> None:
    """Remove the cell's outdated wheels from the output folder, as far as its inputs are known by now."""
    session = build.session
    inputs = build.freshness.inputs
    session.wheelhouse.withdraw_outdated(session.owner, [build.cell], inputs, session.observer.note)


def prepare(build: CellBuild) -> CellBuild:
    """Pin the cell's toolchain, look for a finished wheel, and without one install what compiling needs."""
    with attempt() as preparing:
        build.provision.pin()
        withdraw_outdated(build)
        found = _find_wheel(build)
        if found is None:
            build = replace(build, stale=_say_why_stale(build))
            install(build)
        elif build.freshness.was_tested(found):
            build = replace(build, finished=found)
    return build.after(preparing)


def install(build: CellBuild) -> None:
    """Download and install the toolchain and the build's requirements."""
    build.workspace.check_time()
    build.provision.toolchain()
    build.provision.build_venv()
    build.provision.cuobjdump()
    build.workspace.report("waiting", 0, 0)


def _claim(build: CellBuild) -> contextlib.AbstractContextManager[object]:
    """Lock the cell, so that another run of the same cell waits, and then finds it finished."""
    if build.finished:
        return contextlib.nullcontext()
    folder = finished_folder(build.freshness.key())
    folder.parent.mkdir(parents=True, exist_ok=True)
    return file_lock(folder)


def _find_wheel(build: CellBuild) -> BuiltWheel | None:
    return build.freshness.find() if build.workspace.use_cache else None


def _say_why_stale(build: CellBuild) -> str:
    """Tell the user why the cell is to be built, and return the reason."""
    reason = build.freshness.why_stale() if build.workspace.use_cache else "--no-cache"
    _log.debug("%s: to be built: %s", build.cell.id, reason)
    build.workspace.report(f"to be built: {reason}", 0, 0)
    return reason


def _record_inputs(build: CellBuild) -> Inputs:
    """Return the files of this machine that the build has used. Raises if it missed one of the checkout."""
    session = build.session
    trace = session.engine.trace(build.workspace)
    inputs = inputs_of(trace, build.workspace.secrets)
    if edited := [path for path, state in inputs.states.items() if state == host_inputs.UNSETTLED]:
        session.observer.note(
            f"warning: {edited[0]} changed while {build.cell.id} was compiled: the next run builds it again"
        )
    elif inputs.unrecorded:
        session.observer.note(f"{build.cell.id} is built again in each run: {inputs.unrecorded}")
    refuse_unstaged(trace.missing, session.source, session.plan.path)
    return inputs


def _label(build: CellBuild, wheels: Sequence[Path]) -> Path:
    """Make the cell's one wheel of those that the project built, with its label and requirements."""
    workspace = build.workspace
    workspace.phase("labelling")
    versions = build.provision.versions()
    torch = build.provision.torch_requirement()
    return finish(build.cell, wheels, workspace.folder, versions, torch, workspace.source.epoch)


def _check(build: CellBuild, wheel: Path) -> FileResult:
    """Check the wheel against the cell. Where the cell has cuobjdump, both readers must agree."""
    build.workspace.phase("checking")
    cuobjdump = build.provision.cuobjdump()
    reader: Reader = "both" if cuobjdump else "native"
    return check_file(wheel, question_for(build.cell), reader=reader, cuobjdump=cuobjdump)


def _as_variant_if_asked(build: CellBuild, wheel: Path) -> Path:
    """Turn the wheel into a variant under `label: variant`. A bundle becomes one only once it is merged."""
    cell = build.cell
    if cell.label != "variant" or cell.bundle:
        return wheel
    return make_variant(wheel, cell, question_for(cell), build.workspace.folder, build.session.source.epoch)


def _manifest(build: CellBuild, wheel: Path, check: FileResult, inputs: Inputs) -> Manifest:
    cell = build.cell
    session = build.session
    return Manifest(
        wheel=wheel.name,
        sha256=file_digest(wheel),
        size=wheel.stat().st_size,
        cells={cell.id: ""},  # Its key is entered once the wheel has been tested.
        project=build.workspace.project.name,
        cuda=cell.cuda_version,
        torch=cell.torch,
        platform=cell.platform,
        sm_set=cell.sm_set,
        targets=list(map(str, cell.targets)),
        source=session.source.digest,
        settings=settings_digest(cell),
        lock=session.lock.digest(cell) or "",
        context=build.freshness.context,
        file_order=session.snapshot.file_order(),
        host_inputs=inputs.states,
        unrecorded=inputs.unrecorded,
        machine=host_inputs.this_machine() if inputs.states else "",
        engine=session.engine.name,
        toolchain=build.provision.versions(),
        kernels=_kernels_by_target(check.inventory),
    )


def _kernels_by_target(inventory: Inventory) -> dict[str, dict[str, list[str]]]:
    """Return the sorted kernel names, by binary and target."""
    kernels = {}
    for binary in inventory.binaries:
        by_target: dict[str, set[str]] = collections.defaultdict(set)
        for fatbin in binary.fatbins:
            for image in fatbin.images:
                if image.kernels:
                    by_target[str(image.target)].update(image.kernels)
        if by_target:
            kernels[binary.path] = {target: sorted(names) for target, names in by_target.items()}
    return kernels


def _test(build: CellBuild, built: BuiltWheel) -> Attempt:
    """Audit, install, import and test the wheel in the cell's Python, unless an earlier run has."""
    with attempt() as testing:
        if not build.freshness.was_tested(built):
            workspace = build.workspace.with_timeout()
            workspace.check_time()
            run_install_test(workspace, build.provision, build.session.engine, built.wheel)
    return testing


def _deliver(built: BuiltWheel, served: Sequence[CellBuild]) -> Path:
    """Put a wheel that has passed the tests of these cells in the cache and in the output folder."""
    leader = served[0]
    session = leader.session
    keys = built.manifest.cells | {each.cell.id: each.freshness.key() for each in served}
    tested = session.owner.sign(built).with_fields(cells=keys, bundle=list(leader.cell.bundle))
    if keys != built.manifest.cells:
        # The cache comes first: if the output folder is full, the work is not lost.
        cache = OutputFolder(finished_folder(keys[built.manifest.builder]))
        cache.publish(tested, leader.freshness.is_current)
    if tested == built and built.wheel.parent == session.output.path:
        return built.wheel
    return session.output.publish(tested, leader.freshness.is_current).wheel


def _end(
    served: Sequence[CellBuild], check: FileResult | None = None, delivered: BuiltWheel | None = None
) -> list[CellResult]:
    """End the cells that share a wheel. `delivered` has its manifest as it was before this run's tests."""
    culprit = next((each for each in served if each.error), None)
    results = []
    for build in served:
        result = CellResult(build.cell, check=check if build is served[0] else None)
        if delivered:
            result = replace(result, wheel=delivered.wheel, sha256=delivered.manifest.sha256)
            result = replace(result, status="reused" if build.freshness.was_tested(delivered) else "built")
        elif culprit and culprit.error:
            message = f"its wheel is also that of {culprit.cell.id}, which failed"
            result = replace(result, exit_code=culprit.error.exit_code, message=message)
        results.append(conclude(build.after(_withdraw_others(build, result.wheel)), result))
    return results


def _withdraw_others(build: CellBuild, delivered: Path | None) -> Attempt:
    """Remove the cell's other wheels, so that none is taken for this run's, least of all after a failure."""

    def is_kept(built: BuiltWheel) -> bool:
        if delivered:
            return built.wheel == delivered
        # A failure, such as a timeout under --no-cache, says nothing against a wheel that is current.
        return build.freshness.serves(built) and built.is_intact()

    session = build.session
    with attempt() as withdrawing:
        session.output.keep_only(is_kept, session.owner, [build.cell], session.observer.note, delivered)
    return withdrawing


def conclude(build: CellBuild, result: CellResult) -> CellResult:
    """Complete a result with the cell's failure, log and measurements, and delete its scratch folder."""
    session = build.session
    workspace = build.workspace
    with attempt() as measuring:
        journal = workspace.read_journal()
        result = replace(result, steps=collections.Counter(event for event, _ in journal.cache_uses))
        if workspace.profile:
            advice = advice_on(journal.steps, journal.unused_bindings, session.resources)
            result = replace(result, profile=Profile(journal.steps, advice))
            # What later builds learn must be of all the cell's files.
            if journal.steps and result.status == "built":
                history = load_history(session.plan, build.cell).updated(journal.steps)
                store_history(session.plan, build.cell, history)
    build = build.after(measuring)
    if build.error:
        result = result.failed(build.error)
    if result.steps["damaged"]:
        session.observer.note(f"{build.cell.id}: damaged compiler cache entries were compiled again")
    shutil.rmtree(session.folder / build.cell.id, ignore_errors=True)
    result = replace(
        result,
        message=result.message + _submodule_hint(session, result),
        stale=build.stale,
        log=workspace.log if workspace.log.exists() else None,
        seconds=build.seconds,
    )
    return result.masked(workspace.secrets.values())


def _submodule_hint(session: Session, result: CellResult) -> str:
    """Return a line that names the empty submodules, since a failed step says only that a file is missing."""
    if result.exit_code not in (BuildError.exit_code, CheckError.exit_code):
        return ""
    empty = session.source.empty_submodules()
    if not empty:
        return ""
    return (
        f"\n  Likely cause: an empty submodule folder ({', '.join(empty)}). "
        "Run `git submodule update --init --recursive` in a git clone of the project"
    )
