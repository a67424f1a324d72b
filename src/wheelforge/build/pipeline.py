"""The steps of one cell's build: prepare, compile and check, test, deliver."""

import collections
import functools
import json
import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from wheelforge.binary.inventory import Inventory
from wheelforge.build.diagnostics.explain import explain
from wheelforge.build.diagnostics.no_kernels import made_pure_wheel, switch_advice
from wheelforge.build.finish import finish
from wheelforge.build.freshness import Freshness
from wheelforge.build.install_test import run_install_test
from wheelforge.build.provenance import ready_made_files, swallowed_failures
from wheelforge.build.provision import Provision
from wheelforge.build.recorder.inputs import Inputs, inputs_of
from wheelforge.build.recorder.tracing import Trace
from wheelforge.build.session import Session
from wheelforge.build.unstaged import refuse_unstaged
from wheelforge.build.workspace import OutOfMemoryError
from wheelforge.check.contents import Reader
from wheelforge.check.judge import check_file
from wheelforge.check.result import FileResult
from wheelforge.compiler.journal import Step, log_cache_use
from wheelforge.compiler.parts import Part, refuse_placeholders
from wheelforge.compiler.profile import History, advice_on, load_history, showing_time_left, store_history
from wheelforge.compiler.targets import forcing_log, refuse_missing_targets, report_losses
from wheelforge.plan.cell import BuildSpec, Cell
from wheelforge.plan.question import question_for
from wheelforge.project.sources import lfs
from wheelforge.support.digest import file_digest
from wheelforge.support.errors import BuildError, CheckError, WheelforgeError
from wheelforge.support.text import listed
from wheelforge.wheelhouse import host_inputs
from wheelforge.wheelhouse.folder import BuiltWheel
from wheelforge.wheelhouse.manifest import Manifest
from wheelforge.wheelhouse.publish import finished_folder, publish
from wheelforge.wheelhouse.variant import make_variant

_log = logging.getLogger(__name__)


@dataclass
class PartResult:
    part: Part
    files: int = 0
    """The cell's CUDA files, of all parts together."""
    compiled: list[str] = field(default_factory=list)
    in_every_part: list[str] = field(default_factory=list)
    """The files that the project's build itself runs, loads or tries."""


@dataclass(frozen=True)
class Profile:
    steps: list[Step]
    advice: list[str]


@dataclass
class CellResult:
    cell: Cell
    status: Literal["built", "reused", "compiled", "skipped", "failed"] = "failed"
    exit_code: int = 0
    message: str = ""
    """Why it failed or was skipped."""
    stale: str | None = None
    """Why it had to be built."""
    wheel: Path | None = None
    log: Path | None = None
    check: FileResult | None = None
    seconds: float = 0.0
    steps: collections.Counter[str] = field(default_factory=collections.Counter)
    """Compiler steps that were `reused` from the cache, `compiled`, or found `damaged` in it."""
    part: PartResult | None = None
    profile: Profile | None = None

    def fail(self, error: WheelforgeError) -> None:
        self.status = "failed"
        self.exit_code = error.exit_code
        self.message = str(error)


class CellBuild:
    def __init__(self, session: Session, result: CellResult) -> None:
        self.session = session
        self.result = result
        self.workspace = session.workspace(result.cell)
        self.provision = Provision(self.workspace, session.lock, session.engine)
        self.freshness = Freshness(session, self.workspace)
        self.journal_start = 0
        """Where the journal of the engine's last run begins."""
        result.log = self.workspace.log

    def find(self) -> BuiltWheel | None:
        """A finished wheel that serves the cell. Without one, any that it had before is stale and goes."""
        self.provision.pin()
        self.withdraw_outdated()
        found = self.freshness.find() if self.workspace.use_cache else None
        if found is None and self.result.stale is None:
            self.result.stale = self.freshness.why_stale() if self.workspace.use_cache else "--no-cache"
            _log.debug("%s: to be built: %s", self.workspace.cell.id, self.result.stale)
            self.workspace.report(f"to be built: {self.result.stale}", 0, 0)
        return found

    def prepare(self) -> None:
        """Download and install, so that compiling can start at once."""
        self.workspace.check_time()
        self.provision.toolchain()
        self.provision.build_venv()
        self.provision.cuobjdump()
        self.workspace.report("waiting", 0, 0)

    def start_clock(self) -> None:
        workspace = self.workspace
        if workspace.cell.timeout:
            workspace.deadline = min(
                workspace.deadline or float("inf"), time.monotonic() + workspace.cell.timeout
            )

    def compile(self) -> BuiltWheel:
        """A wheel that has passed the check, still in the scratch folder."""
        workspace = self.workspace
        cell = workspace.cell
        self.start_clock()
        wheels = []
        for number, spec in enumerate(cell.build_specs):
            wheels.append(self._build(spec, workspace.folder / f"wheel-{number}"))
        trace = self.session.engine.trace(workspace)
        inputs = self._host_inputs(trace)
        refuse_unstaged(trace.missing, workspace.source, self.session.plan.path)
        workspace.phase("labelling")
        versions = self.provision.versions()
        torch = self.provision.torch_requirement()
        wheel = finish(cell, wheels, workspace.folder, versions, torch, workspace.source.epoch)
        workspace.phase("checking")
        cuobjdump = self.provision.cuobjdump()
        reader: Reader = "both" if cuobjdump else "native"
        check = check_file(wheel, question_for(cell), reader=reader, cuobjdump=cuobjdump)
        self.result.check = check
        refuse_placeholders(wheel, check.inventory)
        self._refuse_failed_check(wheel, check)
        self._refuse_ready_made_code(wheel, check)
        lfs.require_no_pointer_in(wheel, workspace.source.lfs_pointers)
        if cell.label == "variant" and not cell.bundle:
            wheel = make_variant(wheel, cell, question_for(cell), workspace.folder, workspace.source.epoch)
        manifest = self._manifest(wheel, check, inputs)
        self.session.compiled.add(manifest.sha256)
        return BuiltWheel(wheel, manifest)

    def test(self, built: BuiltWheel) -> None:
        if not self.freshness.was_tested(built):
            self.workspace.check_time()
            run_install_test(self.workspace, self.provision, self.session.engine, built.wheel)

    def withdraw_outdated(self) -> None:
        """Before the work and not after it, since a run that is killed has no after."""
        self.session.withdraw(self.session.output, [self.workspace.cell], self.freshness.is_outdated)

    def withdraw_others(self) -> None:
        """A wheel from earlier inputs must not be taken for this run's, least of all after a failure."""

        def is_stale(built: BuiltWheel) -> bool:
            if built.wheel == self.result.wheel:
                return False
            if not self.session.owner.owns(built, self.workspace.cell, self.result.wheel):
                return False
            if self.result.status != "failed":
                return True
            # A failure, such as a timeout under --no-cache, says nothing against a wheel that is up to date.
            return not (self.freshness.serves(built) and built.is_intact())

        self.session.withdraw(self.session.output, [self.workspace.cell], is_stale)

    def name_empty_submodules(self) -> None:
        """The step that fails for an empty submodule says only that some file is missing."""
        if self.result.exit_code not in (BuildError.exit_code, CheckError.exit_code):
            return
        if empty := self.session.source.empty_submodules():
            self.result.message += (
                f"\n  Likely cause: an empty submodule folder ({', '.join(empty)}). "
                "Run `git submodule update --init --recursive` in a git clone of the project"
            )

    def measure(self) -> None:
        """With `--profile`, once the cell has ended. What later builds learn must be of all its files."""
        journal = self.workspace.read_journal()
        advice = advice_on(journal.steps, journal.unused_bindings, self.session.resources)
        self.result.profile = Profile(journal.steps, advice)
        if journal.steps and self.result.status == "built":
            plan, cell = self.session.plan, self.workspace.cell
            store_history(plan, cell, load_history(plan, cell).updated(journal.steps))

    def _build(self, spec: BuildSpec, output: Path) -> Path:
        self.run_engine(spec, output, "compiling")
        self.refuse_swallowed_failures()
        comparisons = self.workspace.read_journal(self.journal_start).comparisons
        workspace = self.workspace
        warn = self.session.observer.note
        report_losses(workspace.cell, comparisons, workspace.write, warn, workspace.secrets.values())
        wheels = list(output.glob("*.whl"))
        if len(wheels) != 1:
            raise BuildError(f"the repair left {len(wheels)} wheels where there must be one")
        return wheels[0]

    def run_engine(self, spec: BuildSpec, output: Path, phase: str) -> None:
        """With half as many jobs each time that it runs out of memory."""
        workspace = self.workspace
        venv = self.provision.build_venv()
        if workspace.cell.split:
            phase += f" for {' '.join(map(str, spec.targets))}"
        # A profile is of the whole cell, so it says little of one share or one group of targets.
        is_whole = workspace.share is None and len(workspace.cell.build_specs) == 1
        history = load_history(self.session.plan, workspace.cell) if is_whole else History()
        while True:
            workspace.check_time()
            workspace.phase(phase)
            journal_start = self.journal_start = (
                workspace.journal.stat().st_size if workspace.journal.exists() else 0
            )
            read_journal = functools.partial(workspace.read_journal, journal_start)
            try:
                with showing_time_left(history, phase, workspace.jobs, read_journal, workspace.report):
                    self.session.engine.build(workspace, self.provision.toolchain(), venv, spec, output)
                break
            except OutOfMemoryError:
                if workspace.jobs == 1:
                    raise
                workspace.jobs //= 2
                self.session.observer.note(
                    f"{workspace.cell.id} ran out of memory: trying again with {workspace.jobs} at a time"
                )
            except BuildError as error:
                refuse_missing_targets(workspace.read_journal(journal_start))
                if made_pure_wheel(error):
                    raise BuildError(f"{error}{switch_advice(workspace.source, workspace.cell)}") from None
                raise
            finally:
                journal = read_journal()
                log_cache_use(workspace.cell, journal, workspace.use_cache, workspace.secrets.values())
                for line in forcing_log(journal.forced_targets):
                    workspace.write(line)
        # The project may have gone on without the file that the launcher refused.
        refuse_missing_targets(workspace.read_journal(journal_start))

    def _refuse_failed_check(self, wheel: Path, check: FileResult) -> None:
        if check.ok:
            return
        cause = self._cause_in_log()
        if any(finding.code == "no-kernels" for finding in check.findings):
            cause += switch_advice(self.workspace.source, self.workspace.cell)
        for finding in check.findings:
            self.workspace.write(
                f"{finding.severity}[{finding.code}] {finding.binary or ''}: {finding.message}"
            )
        raise CheckError(f"the wheel failed its check; it is kept as {self._keep_rejected(wheel)}{cause}")

    def refuse_swallowed_failures(self) -> None:
        workspace = self.workspace
        failed = swallowed_failures(
            workspace.read_journal(self.journal_start), workspace.source, workspace.cell.may_fail
        )
        if failed:
            raise BuildError(
                f"{listed(failed)} did not compile, and the project's build went on regardless\n"
                "  The wheel is probably incomplete. The log has the compiler's error.\n"
                f"  If that code is optional, add `may-fail: {json.dumps(failed)}` to the matrix"
                + self._cause_in_log()
            )

    def _cause_in_log(self) -> str:
        """A line to append to a message, if the log of a build that ended well shows a known cause."""
        with self.workspace.log.open(encoding="utf-8") as log:
            cause = explain(log, 0).cause
        return f"\n{cause}" if cause else ""

    def _refuse_ready_made_code(self, wheel: Path, check: FileResult) -> None:
        workspace = self.workspace
        scratch = workspace.folder / "provenance"
        files = ready_made_files(
            wheel, check.inventory, workspace.read_journal(), workspace.cell.prebuilt, scratch
        )
        if files:
            raise CheckError(
                f"this build did not compile the device code in {listed(files)}; "
                f"the wheel is kept as {self._keep_rejected(wheel)}\n"
                "  The project packed, downloaded or linked a ready-made library. If it is meant to, "
                f"add `prebuilt: {json.dumps(files)}` to the matrix"
            )

    def _keep_rejected(self, wheel: Path) -> Path:
        return Path(shutil.copy(wheel, self.workspace.log.with_name(wheel.name + ".rejected")))

    def _host_inputs(self, trace: Trace) -> Inputs:
        workspace = self.workspace
        inputs = inputs_of(trace, workspace.secrets)
        if edited := [path for path, state in inputs.states.items() if state == host_inputs.UNSETTLED]:
            self.session.observer.note(
                f"warning: {edited[0]} changed while {workspace.cell.id} was compiled: "
                "the next run builds it again"
            )
        elif inputs.unrecorded:
            self.session.observer.note(f"{workspace.cell.id} is built again in each run: {inputs.unrecorded}")
        return inputs

    def _manifest(self, wheel: Path, check: FileResult, inputs: Inputs) -> Manifest:
        cell = self.workspace.cell
        return Manifest(
            wheel=wheel.name,
            sha256=file_digest(wheel),
            size=wheel.stat().st_size,
            cells={cell.id: ""},  # Its key is entered once the wheel has been tested.
            project=self.workspace.project.name,
            cuda=cell.cuda_version,
            torch=cell.torch,
            platform=cell.platform,
            sm_set=cell.sm_set,
            targets=list(map(str, cell.targets)),
            source=self.freshness.source,
            settings=self.freshness.settings,
            lock=self.session.lock.digest(cell) or "",
            context=self.freshness.context,
            file_order=self.session.file_order(),
            host_inputs=inputs.states,
            unrecorded=inputs.unrecorded,
            machine=host_inputs.this_machine() if inputs.states else "",
            engine=self.session.engine.name,
            toolchain=self.provision.versions(),
            kernels=_kernels_by_target(check.inventory),
        )


def _kernels_by_target(inventory: Inventory) -> dict[str, dict[str, list[str]]]:
    """Sorted kernel names, by binary and target."""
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


def deliver(built: BuiltWheel, builds: Sequence[CellBuild]) -> None:
    """Publish a wheel that has passed the test of each of these cells."""
    session = builds[0].session
    is_current = builds[0].freshness.is_current
    keys = dict(built.manifest.cells)
    for build in builds:
        keys[build.workspace.cell.id] = build.freshness.key()
    manifest = built.manifest.model_copy(update={"cells": keys})
    is_newly_tested = keys != built.manifest.cells
    if is_newly_tested:
        # The cache comes first: if the output folder is full, the work is not lost.
        publish(BuiltWheel(built.wheel, manifest), finished_folder(keys[manifest.builder]), is_current)
    wheel = built.wheel
    purpose = {"matrix": session.plan.name, "bundle": list(builds[0].workspace.cell.bundle)}
    has_purpose = manifest.model_dump(include=set(purpose)) == purpose
    if is_newly_tested or wheel.parent != session.output or not has_purpose:
        manifest = manifest.model_copy(update={"origin": session.owner.origin, **purpose})
        wheel = publish(
            BuiltWheel(wheel, manifest), session.commons.catalog(session.output), is_current
        ).wheel
    for build in builds:
        build.result.wheel = wheel
        build.result.status = "reused" if build.freshness.was_tested(built) else "built"
