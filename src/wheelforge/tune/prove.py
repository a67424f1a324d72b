"""Building one cell with and without a patch, until the patch holds only what is proved.

The build of the unchanged project also finds each source's lighter headers. A source that then fails the
proof falls back to its next choice, or is left alone. The builds share the compiler cache, so a further try
compiles only what it changes.
"""

import bisect
import itertools
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from wheelforge.build import steps
from wheelforge.build.cell_build import CellBuild
from wheelforge.build.install_test import run_install_test
from wheelforge.build.runs import new_matrix_folder
from wheelforge.build.session import Observer, Options, Session, Snapshot, open_session
from wheelforge.check.names import short_name
from wheelforge.compiler.journal import Journal
from wheelforge.compiler.launcher.lighter_headers import BINDINGS
from wheelforge.compiler.launcher.options import PROBE_FOLDER
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.python import PythonVersion
from wheelforge.platform import can_run
from wheelforge.project.sources.tree import read_source
from wheelforge.support.errors import BuildError, CheckError, UnavailableError
from wheelforge.support.redaction import redact
from wheelforge.support.text import count, listed
from wheelforge.toolchain.specs import can_build, why_not_here
from wheelforge.tune.edits import Draft, make_draft
from wheelforge.tune.patch import Files
from wheelforge.tune.sources import Source, sources_in
from wheelforge.tune.wheels import lasting_name, read_contents
from wheelforge.wheelhouse.folder import BuiltWheel

_MANGLED = re.compile(r"\b_Z\w+")
_ERROR = re.compile(r"(?:error|Error)\b[^:\n]*: .*")


@dataclass(frozen=True)
class FileResult:
    """What became of one source. Times are CPU seconds."""

    path: str
    seconds_before: float
    seconds_after: float | None = None
    """None if it was left alone."""
    headers: Sequence[str] = ()
    once_for_all_pythons: bool = False
    reason: str = ""
    """Why it was left alone, or is still compiled for each Python."""


@dataclass(frozen=True)
class Tuning:
    """What `tune` has found. Without a gain, the patch is empty and `message` says why."""

    cell: Cell
    message: str = ""
    patch: bytes = b""
    files: Sequence[FileResult] = ()
    seconds_before: float = 0.0
    """The CPU time of all the cell's sources."""
    seconds_after: float = 0.0
    kernels: int = 0
    targets: Sequence[str] = ()
    symbols: int = 0
    also_built: Sequence[Cell] = ()
    own_seconds: float = 0.0
    """How long `tune` took, by the clock."""
    own_cpu_seconds: float = 0.0
    """The CPU time of the compilers that it ran."""


@dataclass(frozen=True)
class _Built:
    """One build of a cell. It has a wheel or an error."""

    build: CellBuild
    journal: Journal
    wheel: BuiltWheel | None
    error: BuildError | CheckError | None


@dataclass(frozen=True)
class _Verdict:
    """How a draft has fared."""

    journal: Journal
    """Of the cell's build with the patch."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """Why each of these sources has failed the proof."""
    failure: str = ""
    """What has failed that belongs to no one source, such as a test."""

    @property
    def passed(self) -> bool:
        return not (self.faults or self.failure)


def tune(plan: Plan, chosen: Sequence[Cell], options: Options, observer: Observer) -> Tuning:
    """Find and prove a patch, with one of the chosen cells. Neither the project nor its lock is changed."""
    start = time.monotonic()
    cell = min(chosen, key=_preference)
    if not can_build(cell):
        raise UnavailableError(f"{cell.id} {why_not_here(cell)}")
    if cell.torch is None:
        return Tuning(cell, f"{cell.id} is not built against torch, whose headers are what `tune` replaces")
    with open_session(plan, replace(options, lock="private"), observer) as session:
        builder = _Builder(session)
        tuning = _Tuner(builder, cell).run()
    return replace(tuning, own_seconds=time.monotonic() - start, own_cpu_seconds=builder.cpu_seconds)


def _preference(cell: Cell) -> tuple[bool, bool, bool, bool, Version, PythonVersion]:
    """Sort first the cell that shows most, and runs fastest here."""
    lacks = (not can_build(cell), cell.torch is None, cell.cuda is None, not can_run(cell.platform))
    return *lacks, cell.torch_version, cell.python_version


def _further_cells(plan: Plan, proved: Cell) -> list[Cell]:
    """Choose a cell for each other torch of the matrix, and for its builds without CUDA."""
    cells = {(proved.torch, proved.cuda is None): proved}
    for cell in sorted(filter(can_build, plan.cells), key=_preference):
        cells.setdefault((cell.torch, cell.cuda is None), cell)
    return list(cells.values())[1:]


class _Builder:
    """Builds cells of the project with a patch, by the way that the matrix's own `patches` take."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.cpu_seconds = 0.0
        self._numbers = itertools.count(2)

    def with_patch(self, patch: bytes) -> Session:
        session = self.session
        folder = new_matrix_folder(session.folder, next(self._numbers))
        path = folder / "tuned.patch"
        path.write_bytes(patch)
        plan = session.plan
        plan = replace(plan, source=replace(plan.source, patches=(*plan.source.patches, path)))
        source = read_source(plan, session.wheelhouse.path, lock=session.lock)
        snapshot = Snapshot(source, folder / "source", plan.package)
        return replace(session, plan=plan, folder=folder, source=source, snapshot=snapshot)

    def build(self, session: Session, cell: Cell, **tuning: object) -> _Built:
        """Compile and check a cell's wheel. `tuning` goes to the launcher."""
        # Alone in its plan, a cell on torch's stable ABI does not have an older one built and delivered.
        build = CellBuild(replace(session, plan=replace(session.plan, cells=(cell,))), cell)
        build.provision.pin()
        steps.install(build)
        build.workspace = replace(build.workspace, tuning=tuning)
        wheel, error = None, None
        try:
            wheel = steps.make_wheel(build)
        except (BuildError, CheckError) as failure:
            error = failure
        journal = build.workspace.read_journal()
        self.cpu_seconds += journal.spent
        return _Built(build, journal, wheel, error)


def _tested(built: _Built) -> _Built:
    """Import and test the wheel, if there is one."""
    build = built.build
    try:
        if built.wheel:
            run_install_test(build.workspace, build.provision, build.session.engine, built.wheel)
    except (BuildError, CheckError) as error:
        return replace(built, wheel=None, error=error)
    return built


def _wheel_of_unchanged(built: _Built) -> Path:
    """Return the unchanged project's wheel. Raises if it has none, since nothing can then be proved."""
    if built.wheel:
        return built.wheel.wheel
    workspace = built.build.workspace
    lines = [f"{workspace.cell.id} fails without any patch: {built.error}"]
    check = built.build.result.check
    if check is not None:
        errors = [finding for finding in check.findings if finding.severity == "error"]
        lines += [f"error[{finding.code}] {finding.message}" for finding in errors[:1]]
    message = "\n".join([*lines, f"log: {workspace.log}"])
    raise type(built.error or BuildError(""))(redact(message, workspace.secrets.values()))


def _in_a_line(error: Exception) -> str:
    heading = str(error).partition("\n")[0].rstrip(":")
    cause = _ERROR.search(str(error))
    return f"{heading}: {cause[0]}" if cause and cause[0] not in heading else heading


def _compile_seconds(journal: Journal) -> float:
    return sum(seconds for name, seconds in journal.costs.items() if not PROBE_FOLDER.search(name))


class _Tuner:
    """The unchanged cell, and what is still to be tried for each of its sources."""

    def __init__(self, builder: _Builder, cell: Cell) -> None:
        self._builder = builder
        self._cell = cell
        self._note = builder.session.observer.note
        self._further = _further_cells(builder.session.plan, cell)
        self._files = Files(builder.session.source)
        self._note(f"building {cell.id} as it is, and trying lighter headers")
        self._unchanged = builder.build(builder.session, cell, seeks_headers=True)
        self._contents = read_contents(_wheel_of_unchanged(self._unchanged))
        self._is_unchanged_tested = False
        self._sources = sources_in(self._unchanged.journal)
        self._choices = {name: list(source.choices) for name, source in self._sources.items()}
        self._reasons = {name: source.reason for name, source in self._sources.items()}
        self._fixed: dict[str, str] = {}
        self._verdicts: dict[bytes, _Verdict] = {}

    def run(self) -> Tuning:
        if not self._sources:
            return self._without_patch("no source includes torch/extension.h or a header like it")
        if self._contents.unread:
            return self._without_patch(self._contents.unread[0])
        while True:
            draft = self._draft([name for name, choices in self._choices.items() if choices])
            self._reasons |= draft.blocked
            if not draft.tuned:
                return self._without_patch("no source can be shown to do with lighter headers")
            verdict = self._judge(draft)
            if verdict.passed:
                return self._result(draft, verdict.journal)
            for name, reason in (verdict.faults or self._blame(list(draft.tuned))).items():
                self._step_back(draft, self._sources[name], reason)

    def _draft(self, names: Sequence[str]) -> Draft:
        wishes = {name: self._choices[name][0] for name in names}
        return make_draft(self._sources, wishes, self._fixed, self._files)

    def _step_back(self, draft: Draft, source: Source, reason: str) -> None:
        """Give up a source's choice. If it had none, the changes of its headers are to blame."""
        path = self._files.name_of(source.name)
        self._note(f"{path}: {self._shown(reason)}")
        if source.name in draft.tuned:
            self._reasons[source.name] = f"with {self._choices[source.name].pop(0).headers[0]}, {reason}"
            return
        for include in source.includes:
            header = self._files.name_of(include.file)
            self._fixed[include.file] = f"{header} must stay, or else in {path} {reason}"

    def _blame(self, names: Sequence[str]) -> dict[str, str]:
        """Find by halving the source with whose change the proof begins to fail."""
        if not self._is_unchanged_tested:
            _wheel_of_unchanged(_tested(self._unchanged))
            self._is_unchanged_tested = True

        def verdict_up_to(index: int) -> _Verdict:
            return self._judge(self._draft(names[: index + 1]))

        index = bisect.bisect_left(range(len(names) - 1), True, key=lambda at: not verdict_up_to(at).passed)
        verdict = verdict_up_to(index)
        return dict(verdict.faults or {names[index]: verdict.failure})

    def _judge(self, draft: Draft) -> _Verdict:
        if not draft.tuned:
            return _Verdict(self._unchanged.journal)
        patch = self._files.patch(draft.edits)
        if patch not in self._verdicts:
            self._note(f"building it with lighter headers in {count(len(draft.tuned), 'source')}")
            session = self._builder.with_patch(patch)
            self._verdicts[patch] = self._prove(session, draft)
            shutil.rmtree(session.folder, ignore_errors=True)
        return self._verdicts[patch]

    def _prove(self, session: Session, draft: Draft) -> _Verdict:
        """Build the patched cell, compare it with the unchanged one, and test it. Then each other torch."""
        built = self._builder.build(session, self._cell, patched_sources=draft.affected)
        if built.wheel and not (verdict := self._compare(draft, built.journal, built.wheel.wheel)).passed:
            return verdict
        further = (self._builder.build(session, cell) for cell in self._further)
        for each in map(_tested, itertools.chain([built], further)):
            if each.error:
                cell = each.build.cell
                reason = _in_a_line(each.error) + (f", in {cell.id}" if cell != self._cell else "")
                failed = {name for call in each.journal.failed_calls for name in call.sources}
                faults = dict.fromkeys(sorted(failed.intersection(draft.affected)), reason)
                return _Verdict(built.journal, faults, reason)
        return _Verdict(built.journal)

    def _compare(self, draft: Draft, journal: Journal, wheel: Path) -> _Verdict:
        patched = sources_in(journal)
        faults = {}
        owners: dict[str | None, list[str]] = {}
        for name in draft.affected:
            if change := self._sources[name].change_in(patched.get(name)):
                faults[name] = change
            for kernel in self._sources[name].kernels | (patched[name].kernels if name in patched else set()):
                owners.setdefault(lasting_name(kernel), []).append(name)
        failure = ""
        for difference in self._contents.differences(read_contents(wheel)):
            failure = failure or difference.text
            names = set(owners.get(difference.kernel, ()))
            if len(names) == 1:  # Otherwise only halving can tell which of them has changed it.
                faults.setdefault(names.pop(), difference.text)
        return _Verdict(journal, faults, failure)

    def _result(self, draft: Draft, journal: Journal) -> Tuning:
        patched = sources_in(journal)
        files = []
        for name in self._sources:
            file = self._left_alone(name)
            if choice := draft.tuned.get(name):
                is_shared = not patched[name].uses_python
                seconds = file.seconds_before, journal.costs[name]
                reason = file.reason if choice.headers[0] == BINDINGS else ""
                file = FileResult(file.path, *seconds, choice.headers, is_shared, reason)
            files.append(file)
        before = _compile_seconds(self._unchanged.journal)
        # The other sources cost what they did, however busy the machine has been meanwhile.
        saved = sum(self._unchanged.journal.costs[name] - journal.costs[name] for name in draft.tuned)
        freed = [name for name in draft.tuned if self._sources[name].uses_python != patched[name].uses_python]
        if saved <= 0 and not freed:
            for name, choice in draft.tuned.items():
                self._reasons[name] = f"{listed(choice.headers)} would do, but saves no time"
            return self._without_patch("lighter headers save no time")
        kernels = self._contents.kernels
        return Tuning(
            self._cell,
            patch=self._files.patch(draft.edits),
            files=files,
            seconds_before=before,
            seconds_after=before - saved,
            kernels=len({(place.binary, place.name) for place in kernels}),
            targets=sorted({place.target for place in kernels}),
            symbols=len(self._contents.symbols),
            also_built=self._further,
        )

    def _without_patch(self, message: str) -> Tuning:
        seconds = _compile_seconds(self._unchanged.journal)
        files = list(map(self._left_alone, self._sources))
        return Tuning(self._cell, message, files=files, seconds_before=seconds, seconds_after=seconds)

    def _left_alone(self, name: str) -> FileResult:
        seconds = self._unchanged.journal.costs[name]
        return FileResult(self._files.name_of(name), seconds, reason=self._shown(self._reasons[name]))

    def _shown(self, reason: str) -> str:
        """Demangle the functions in a reason, and mask the secrets that a compiler may have quoted."""
        reason = redact(reason, self._unchanged.build.workspace.secrets.values())
        return _MANGLED.sub(lambda name: short_name(name[0]), reason)
