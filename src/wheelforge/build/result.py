"""What became of a cell, from which every report of a build is made."""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from wheelforge.check.result import FileResult
from wheelforge.compiler.journal import Step
from wheelforge.compiler.parts import Part
from wheelforge.plan.cell import Cell
from wheelforge.support import process
from wheelforge.support.errors import WheelforgeError, from_os_error
from wheelforge.support.redaction import redact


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

    def failed(self, error: WheelforgeError) -> "CellResult":
        """Return this result as a failure with that error."""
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


@dataclass
class Attempt:
    """How a block of steps went. It is filled in when the block ends."""

    seconds: float = 0.0
    error: WheelforgeError | None = None


@contextlib.contextmanager
def attempt() -> Iterator[Attempt]:
    """Time a block and catch its failure, so that one cell's failure does not end the others."""
    process.raise_if_stopping()
    outcome = Attempt()
    start = time.monotonic()
    try:
        yield outcome
    except WheelforgeError as error:
        outcome.error = error
    except OSError as error:
        outcome.error = from_os_error(error)
    outcome.seconds = time.monotonic() - start
