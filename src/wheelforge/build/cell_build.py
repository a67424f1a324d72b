"""A cell while it is being built, and its result, from which every report of a build is made."""

import contextlib
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from wheelforge.build.freshness import Freshness
from wheelforge.build.provision import Provision
from wheelforge.build.session import Session
from wheelforge.build.source_advice import submodule_advice
from wheelforge.check.result import FileResult
from wheelforge.compiler.journal import Step
from wheelforge.compiler.parts import Part
from wheelforge.compiler.profile import advice_on, advice_to_tune, load_history, store_history
from wheelforge.plan.cell import Cell
from wheelforge.support import process
from wheelforge.support.errors import BuildError, CheckError, WheelforgeError, from_os_error
from wheelforge.support.redaction import redact
from wheelforge.wheelhouse.folder import BuiltWheel


@dataclass(frozen=True)
class PartResult:
    """What one part compiled of a cell's CUDA files."""

    part: Part
    files: int
    """The cell's CUDA files, of all parts together."""
    compiled: Sequence[str]
    in_every_part: Sequence[str]
    """The files that the project's build itself runs, loads or tries."""


@dataclass(frozen=True)
class Profile:
    """What `--profile` measured in a cell."""

    steps: list[Step]
    advice: list[str]


@dataclass(frozen=True)
class CellResult:
    """How a cell ended."""

    cell: Cell
    status: Literal["built", "reused", "compiled", "skipped", "failed"] = "failed"
    exit_code: int = 0
    message: str = ""
    """Why it failed or was skipped."""
    stale: str | None = None
    """Why it had to be built."""
    wheel: Path | None = None
    sha256: str | None = None
    """The hash of the cell's own wheel, also where `wheel` is the bundle that it went into."""
    log: Path | None = None
    check: FileResult | None = None
    seconds: float = 0.0
    steps: Counter[str] = field(default_factory=Counter)
    """Compiler steps that were `reused` from the cache, `compiled`, or found `damaged` in it."""
    part: PartResult | None = None
    profile: Profile | None = None
    hint: str = ""
    """That `tune` would shorten its build."""
    sdist: "CellResult | None" = None
    """How the build from the matrix's sdist ended, if this cell made one. Its `wheel` is the sdist."""

    def failed(self, error: WheelforgeError | OSError) -> "CellResult":
        """Return this result as a failure with that error."""
        if isinstance(error, OSError):
            error = from_os_error(error)
        return replace(self, status="failed", exit_code=error.exit_code, message=str(error))

    def masked(self, secrets: Collection[str]) -> "CellResult":
        """Mask the values of `pass-env` in each text that can quote the build."""
        check = self.check
        if check is not None:
            findings = [replace(each, message=redact(each.message, secrets)) for each in check.findings]
            check = replace(check, findings=tuple(findings))
        profile = self.profile
        if profile is not None:
            steps = [replace(step, file=redact(step.file, secrets)) for step in profile.steps]
            profile = Profile(steps, [redact(advice, secrets) for advice in profile.advice])
        stale = self.stale and redact(self.stale, secrets)
        return replace(self, message=redact(self.message, secrets), stale=stale, check=check, profile=profile)


class CellBuild:
    """What a cell's steps work with, and its result so far. One thread at a time works on it."""

    def __init__(self, session: Session, cell: Cell) -> None:
        """Read the project's settings for the cell. Nothing is downloaded yet."""
        start = time.monotonic()
        self.session = session
        self.cell = cell
        self.workspace = session.workspace(cell)
        self.provision = Provision(self.workspace, session.lock, session.engine)
        self.freshness = Freshness(session, cell, session.context(self.workspace))
        self.result = CellResult(cell, seconds=time.monotonic() - start)
        self.finished: BuiltWheel | None = None
        """A current wheel that has passed this cell's tests in an earlier run."""

    @property
    def has_failed(self) -> bool:
        return self.result.exit_code != 0

    def record(self, **fields: Any) -> None:
        """Set these fields of the result."""
        self.result = replace(self.result, **fields)

    def start_timeout(self) -> None:
        """Start the cell's `timeout`, unless it is running already."""
        self.workspace = self.workspace.with_timeout()

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Record a block's time and its failure, so that one cell's failure does not end the others."""
        process.raise_if_stopping()
        start = time.monotonic()
        try:
            yield
        except (WheelforgeError, OSError) as error:
            self.result = self.result.failed(error)
        self.record(seconds=self.result.seconds + time.monotonic() - start)

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """Leave a block within an attempt out of the cell's time, since it is spent on other cells."""
        start = time.monotonic()
        yield
        self.record(seconds=self.result.seconds - (time.monotonic() - start))

    def conclude(self) -> CellResult:
        """Complete the result with the cell's log and measurements, and delete its scratch folder."""
        with self.attempt():
            self._measure()
        if self.result.steps["damaged"]:
            self.session.observer.note(f"{self.cell.id}: damaged compiler cache entries were compiled again")
        shutil.rmtree(self.session.folder / self.cell.id, ignore_errors=True)
        log = self.workspace.log
        self.record(message=self.result.message + self._submodule_hint(), log=log if log.exists() else None)
        return self.result.masked(self.workspace.secrets.values())

    def _measure(self) -> None:
        journal = self.workspace.read_journal()
        self.record(steps=Counter(event for event, _ in journal.cache_uses), hint=advice_to_tune(journal))
        if not self.workspace.profile:
            return
        advice = advice_on(journal.steps, self.session.resources)
        self.record(profile=Profile(journal.steps, advice))
        # What later builds learn must be of all the cell's files.
        if journal.steps and self.result.status == "built":
            plan = self.session.plan
            store_history(plan, self.cell, load_history(plan, self.cell).updated(journal.steps))

    def _submodule_hint(self) -> str:
        """Return a line that names the empty submodules. A failed step says only that a file is missing."""
        if self.result.exit_code not in (BuildError.exit_code, CheckError.exit_code):
            return ""
        findings = () if self.result.check is None else self.result.check.findings
        lacks_kernels = any(finding.code == "no-kernels" for finding in findings)
        return submodule_advice(self.result.message, self.session.source, lacks_kernels)
