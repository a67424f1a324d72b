"""Reading the launcher's journal of a build. `launcher/journal.py` has its format."""

import collections
import json
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wheelforge.compiler.launcher.settings import PROJECT
from wheelforge.plan.cell import Cell
from wheelforge.support.redaction import redact

_CACHE_EVENTS = {
    "reused": "hit",
    "compiled": "miss, compiled and stored",
    "damaged": "damaged entry dropped",
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    """One call of a compiler or linker. Paths have their stable names, as in `/project/a.cu`."""

    sources: tuple[str, ...]
    output: str | None
    folder: str


@dataclass(frozen=True)
class ForcedTargets:
    """What `force-targets` did to one call of nvcc."""

    sources: list[str]
    before: list[str]
    after: list[str]
    why_left: str | None


@dataclass(frozen=True)
class LostBranch:
    """Lines of a function that have code for the project's own target, and none for a forced one."""

    function: str
    file: str
    line: int
    has_fallback: bool


@dataclass(frozen=True)
class Comparison:
    """What one source loses on a forced architecture, such as `86`, against one of the project's own."""

    source: str
    own: str
    forced: str
    emptied: Sequence[str] = ()
    """The mangled names of the kernels that no longer do anything."""
    branches: Sequence[LostBranch] = ()
    error: str | None = None
    """The compiler's error, if the comparison could not be finished."""


@dataclass(frozen=True)
class MissingTargets:
    """A source whose kernels were compiled without some of the cell's targets."""

    source: str
    found: list[str]
    missing: list[str]


@dataclass(frozen=True)
class FailedTarget:
    """A source whose step for one architecture, such as `80`, ended with an error."""

    source: str
    arch: str
    own: list[str]
    """The targets that the project itself asked for."""


@dataclass(frozen=True)
class CudaFile:
    """A compile of one CUDA source, which `--part` can give to any part."""

    name: str
    """A hash of the source's path, macros and targets, which is the same on every machine."""
    source: str
    size: int
    targets: int
    """How many architectures it is compiled for."""

    @property
    def path(self) -> str:
        return project_path(self.source)


@dataclass(frozen=True)
class Step:
    """One compiler process, as `--profile` measured it."""

    file: str
    target: str | None
    step: str
    cached: bool
    start: float
    """In seconds since 1970."""
    seconds: float
    cpu_seconds: float
    peak_memory: int
    bytes: int
    """The size of its output."""

    @property
    def path(self) -> str:
        return project_path(self.file)


@dataclass
class Journal:
    """All that the launcher noted during a build."""

    cache_uses: list[tuple[str, str]] = field(default_factory=list)
    """What became of each cache entry, and its key."""
    failed_calls: list[Call] = field(default_factory=list)
    """The calls that failed, and did not succeed at a later try."""
    device_code: set[str] = field(default_factory=set)
    """The fingerprint of each fatbin, cubin and PTX file that was made."""
    nvidia_code: dict[str, str] = field(default_factory=dict)
    """For the fingerprint of each fatbin and cubin in the toolkit's linked archives, the archive's name."""
    forced_targets: list[ForcedTargets] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    missing_targets: list[MissingTargets] = field(default_factory=list)
    failed_targets: list[FailedTarget] = field(default_factory=list)
    history: list[str] = field(default_factory=list)
    """Each use of the cache and each call, in words and in order."""
    compiled_sources: set[str] = field(default_factory=set)
    steps: list[Step] = field(default_factory=list)
    costs: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))
    """The CPU seconds of each source. A step from the cache counts what it took when it ran."""
    spent: float = 0.0
    """The CPU seconds of all steps that ran now."""
    unused_bindings: set[str] = field(default_factory=set)
    examined: list[dict[str, Any]] = field(default_factory=list)
    cuda_files: dict[str, CudaFile] = field(default_factory=dict)
    """By name. The sets that follow hold these names."""
    share_compiled: set[str] = field(default_factory=set)
    placeholders_linked: set[str] = field(default_factory=set)
    placeholders_loaded: set[str] = field(default_factory=set)
    placeholders_run: set[str] = field(default_factory=set)


def read_journal(path: Path, start: int = 0) -> Journal:
    """Parse the journal from the byte `start` on. A missing file is an empty journal."""
    journal = Journal()
    if not path.exists():
        return journal
    names = {
        "share-compiled": journal.share_compiled,
        "placeholder-linked": journal.placeholders_linked,
        "placeholder-loaded": journal.placeholders_loaded,
        "placeholder-run": journal.placeholders_run,
    }
    # A killed launcher may have left the last line unfinished.
    *lines, _ = path.read_bytes()[start:].decode("ascii", "replace").split("\n")
    for line in lines:
        event, _, value = line.partition(" ")
        if event in _CACHE_EVENTS:
            journal.cache_uses.append((event, value))
            journal.history.append(f"step {value[:12]}: {_CACHE_EVENTS[event]}")
        elif event == "device-code":
            journal.device_code.add(value)
        elif event == "nvidia-code":
            archive, _, code = value.partition(" ")
            journal.nvidia_code[code] = archive
        elif event == "forced":
            journal.forced_targets.append(ForcedTargets(**json.loads(value)))
        elif event == "compared":
            fields = json.loads(value)
            branches = [LostBranch(**branch) for branch in fields.pop("branches", [])]
            journal.comparisons.append(Comparison(**fields, branches=branches))
        elif event == "targets-missing":
            journal.missing_targets.append(MissingTargets(**json.loads(value)))
        elif event == "target-failed":
            journal.failed_targets.append(FailedTarget(**json.loads(value)))
        elif event == "step":
            journal.steps.append(Step(**json.loads(value)))
        elif event == "cost":
            source, seconds, is_cached = json.loads(value)
            journal.spent += 0 if is_cached else seconds
            if source:
                journal.costs[source] += seconds
        elif event == "examined":
            journal.examined.append(json.loads(value))
        elif event == "unused-bindings":
            journal.unused_bindings.add(json.loads(value))
        elif event == "cuda-file":
            file = CudaFile(**json.loads(value))
            journal.cuda_files[file.name] = file
        elif event in names:
            names[event].update(value.split())
        elif event in ("succeeded", "failed"):
            fields = json.loads(value)
            call = Call(tuple(fields["sources"]), fields["output"], fields["folder"])
            journal.history.append(f"{' '.join(call.sources) or call.output or 'a call'} {event}")
            if call in journal.failed_calls:
                journal.failed_calls.remove(call)
            if event == "failed":
                journal.failed_calls.append(call)
            else:
                journal.compiled_sources.update(call.sources)
    return journal


def project_path(stable_name: str) -> str:
    """Return a source's path as the user knows it: `csrc/a.cu` for `/project/csrc/a.cu`."""
    return stable_name.removeprefix(f"{PROJECT}/")


def log_cache_use(cell: Cell, journal: Journal, use_cache: bool, secrets: Collection[str]) -> None:
    """Log each cache hit, miss and compiler call for `-v`, in the order in which they ended."""
    if not _log.isEnabledFor(logging.DEBUG):
        return
    lines = list(journal.history)
    if use_cache:
        steps = collections.Counter(event for event, _ in journal.cache_uses)
        lines.append(f"{steps['reused']} reused, {steps['compiled']} compiled, {steps['damaged']} damaged")
    else:
        lines.append("not used, because of --no-cache")
    for line in lines:
        _log.debug("%s: compiler cache: %s", cell.id, redact(line, secrets))
