"""The result of a check: a verdict for each GPU, and findings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from wheelforge.binary.inventory import Inventory
from wheelforge.cuda import Gpu, Target
from wheelforge.plan.question import Question

Verdict = Literal["native", "jit", "partial", "none", "unknown"]
Severity = Literal["error", "warning"]
Code = Literal[
    "unreadable",
    "readers-disagree",
    "no-kernels",
    "kernels-present",
    "undecoded",
    "device-link",
    "split-map",
    "bundle-map",
    "file-conflict",
    "cpu-framework",
    "library-missing",
    "symbol-missing",
    "requirement-unmet",
    "nvrtc-gpu",
    "module-missing",
    "module-present",
    "target-missing",
    "kernel-missing",
    "gpu-unserved",
    "driver-too-old",
    "gpu-driver",
    "gpu-cpu",
    "jit-only",
    "required-missing",
    "stub",
    "driver-bundled",
    "wheel-metadata",
    "cuda-label",
    "python-tag",
    "platform-tag",
    "module-init",
    "abi3",
    "symbol-version",
    "executable-stack",
    "segment-alignment",
    "too-large",
    "target-extra",
    "allow-unused",
]
"""The stable codes of findings, in the order of a report: the worst first."""


@dataclass(frozen=True)
class Finding:
    """One fault of a file, or one warning about it."""

    code: Code
    message: str
    """A headline; further lines give the cause and the way out."""
    severity: Severity = "error"
    binary: str | None = None
    kernels: tuple[str, ...] = ()
    """Mangled names, sorted."""
    gpus: tuple[Gpu, ...] = ()
    targets: tuple[Target, ...] = ()
    symbols: tuple[str, ...] = ()
    """The symbols that a library needs and does not get. Mangled names, sorted."""
    facts: tuple[str, ...] = ()
    """What else is at fault, in terms that never change with the message's wording.

    A baseline knows an error by these. An error needs them wherever its code, binary, kernels, symbols, GPUs
    and targets could be the same for another fault.
    """
    driver: int | None = None
    """For `driver-too-old`: the oldest driver that would do."""
    builds: tuple[str, ...] = ()
    """For a bundle: the builds that have this finding, unless all do."""
    accepted: bool = False
    """Whether it is an error that a baseline has turned into a warning."""


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings for a report: errors before warnings, and each in the order of `Code`."""
    codes = get_args(Code)
    return tuple(
        sorted(findings, key=lambda finding: (finding.severity != "error", codes.index(finding.code)))
    )


@dataclass(frozen=True)
class Coverage:
    """The kernels of one binary that should run on one GPU. The other sets are subsets of `kernels`."""

    binary: str
    kernels: frozenset[str] = field(repr=False)
    missing: frozenset[str] = field(repr=False)
    unknown: frozenset[str] = field(repr=False)
    jit: frozenset[str] = field(repr=False)
    stubs: frozenset[str] = field(repr=False)
    verdict: Verdict = "unknown"
    """The verdict for this binary alone."""
    common: Verdict | None = None
    """The verdict for its common code. None if all of it is set aside, as specialised for other GPUs."""
    set_aside: frozenset[str] = field(default=frozenset(), repr=False)
    """The kernels of `missing` that are specialised for other GPUs, and do not count for `common`."""


@dataclass(frozen=True)
class GpuResult:
    """Whether a file's kernels run on one GPU."""

    gpu: Gpu
    verdict: Verdict
    kernels: int
    """How many kernels should run on this GPU: distinct names, counted in each binary."""
    running: int
    """How many of them are proved to run."""
    targets: tuple[Target, ...]
    """The targets that the driver would load."""
    driver: int | None
    """The oldest driver that loads them."""
    coverage: tuple[Coverage, ...] = field(default=(), repr=False)
    common: Verdict = "unknown"
    """The verdict without the code that is specialised for other GPUs."""
    builds: tuple[str, ...] = ()
    """For a bundle: the builds that the loader may pick for this GPU. The verdict is that of the worst."""


@dataclass(frozen=True)
class SpecializedCode:
    """Kernels of one binary that seem to be built for some GPUs on purpose, and picked by the host."""

    binary: str
    targets: tuple[Target, ...]
    """The targets that it is built for."""
    kernels: frozenset[str] = field(repr=False)
    gpus: tuple[Gpu, ...]
    """The GPUs in question on which it is set aside."""


@dataclass(frozen=True)
class FileResult:
    """The answer to a question about one file, or about one distribution of an environment."""

    inventory: Inventory = field(repr=False)
    question: Question = field(repr=False)
    """What the file was checked against."""
    findings: tuple[Finding, ...]
    gpus: Mapping[str, GpuResult] = field(default_factory=dict)
    """By compute capability, such as `8.9`. Empty when only targets were asked about."""
    driver: int | None = None
    """The oldest driver that serves every GPU or target that was asked about."""
    vendored: tuple[str, ...] = ()
    """The binaries that were taken for NVIDIA's own libraries."""
    specialized: tuple[SpecializedCode, ...] = ()
    """What the `common` verdicts set aside, whether or not the GPUs were judged by those."""
    run_time_compilers: tuple[str, ...] = ()
    """The files by which the package seems to compile kernels at run time. No check sees those kernels."""
    name: str | None = None
    """The distribution's name, if it was checked with an environment."""
    version: str | None = None
    builds: tuple[str, ...] = ()
    """For a bundle: the names of its builds."""

    @property
    def path(self) -> str:
        return self.inventory.path

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    def __bool__(self) -> bool:
        """Return `ok`, so that an assertion which forgets `.ok` is no pass."""
        return self.ok
