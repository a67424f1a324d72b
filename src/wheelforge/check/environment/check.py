"""Judging each distribution of an environment, alone and with the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from wheelforge.binary.inventory import Binary
from wheelforge.check.bundle.view import loadable
from wheelforge.check.environment.distribution import Environment
from wheelforge.check.environment.linking.judge import judge_links
from wheelforge.check.environment.linking.library import is_cuda_library
from wheelforge.check.environment.linking.loader import Loader
from wheelforge.check.environment.read import Read, read_distribution
from wheelforge.check.judge import judge
from wheelforge.check.result import FileResult, Finding, worst_first
from wheelforge.cuda.libraries import DRIVER_SONAMES, matches
from wheelforge.plan.question import PolicyFile, Question
from wheelforge.support.text import count, listed
from wheelforge.wheel.name import escape
from wheelforge.wheel.runtime.formats import PACKAGE_PREFIX


@dataclass(frozen=True)
class EnvironmentResult:
    """The results of all distributions of an environment that concern GPUs."""

    source: str
    """The environment or the requirements files, as they were given."""
    files: tuple[FileResult, ...] = field(repr=False)
    """One for each distribution that holds GPU code, links a CUDA library, or could not be read."""
    distributions: int
    """How many distributions were looked at."""
    notes: tuple[str, ...] = ()
    """What was read in another way than usual, or not at all."""

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.files)

    def __bool__(self) -> bool:
        """Return `ok`, so that an assertion which forgets `.ok` is no pass."""
        return self.ok


def check_distributions(
    environment: Environment, asked: Question, policy_file: PolicyFile | None
) -> EnvironmentResult:
    """Read each distribution, resolve its libraries against the others, and judge those with GPU code."""
    # An environment is asked whether it runs. Only --strict holds it to what a release must meet.
    if not asked.policy.strict:
        asked = replace(asked, allow_jit=True, allow_specialized=True)
    distributions = sorted(environment.distributions, key=lambda each: escape(each.name))
    listed_files: set[Path] = set()
    for distribution in distributions:
        listed_files.update(distribution.files.values())
    loader = Loader()
    reads = []
    for distribution in distributions:
        reads.append(read_distribution(distribution, listed_files))
        loader.add(reads[-1])

    torch = next((each.version for each in distributions if escape(each.name) == "torch"), None)
    results = []
    notes = list(environment.notes)
    for read in reads:
        distribution = read.distribution
        findings, unused = judge_links(distribution, read.contents, loader, environment.library_folders)
        if unused and not _has_map(read):
            read = _without(read, unused)
            notes.append(f"{distribution}: not judged, as another build of it fits: {listed(unused, 3)}.")
        contents, of_bundle = loadable(read.contents, unused, torch)
        read = replace(read, contents=contents)
        findings += of_bundle
        for unread in distribution.unread:
            message = f"{unread.reason}\nIt may hold GPU code, so it cannot pass."
            findings.append(Finding("unreadable", message, facts=(unread.fact,)))
        if read.absent:
            files = f"{count(len(read.absent), 'file')} of {distribution}"
            notes.append(
                f"Gone or a broken link, and not named as a binary: {files}, {listed(read.absent, 2)}."
            )

        binaries = read.contents.inventory.binaries
        question = asked.with_defaults(policy_file.question_for(distribution.name)) if policy_file else asked
        if findings or any(map(_concerns_gpus, binaries)) or question.policy.require:
            results.append(_result(read, question, findings))
        elif packed := [binary.path for binary in binaries if binary.problems]:
            # Test data is often damaged on purpose.
            notes.append(f"{distribution} has archives that could not be unpacked: {listed(packed, 2)}.")
    with_metadata = sum(bool(distribution.version) for distribution in distributions)
    return EnvironmentResult(environment.source, tuple(results), with_metadata, tuple(notes))


def _has_map(read: Read) -> bool:
    """Whether it is a split wheel or a bundle, whose map says which files are loaded."""
    return any(name.startswith(PACKAGE_PREFIX) for name in read.contents.inventory.sizes)


def _without(read: Read, paths: Sequence[str]) -> Read:
    inventory = read.contents.inventory
    binaries = tuple(binary for binary in inventory.binaries if binary.path not in paths)
    return replace(read, contents=replace(read.contents, inventory=replace(inventory, binaries=binaries)))


def _concerns_gpus(binary: Binary) -> bool:
    """Whether it holds GPU code, is or links a CUDA library, or cannot be told not to."""
    if binary.fatbins or binary.is_driver:
        return True
    if binary.problems:
        return not binary.problems[0].startswith("cannot be unpacked")
    names = (PurePosixPath(binary.path).name, *binary.needed)
    return any(is_cuda_library(name) or matches(name, (*DRIVER_SONAMES, "nvcuda.dll")) for name in names)


def _result(read: Read, question: Question, more: Sequence[Finding]) -> FileResult:
    """Judge one distribution, and add these findings. Here, having no kernels is no fault."""
    result = judge(read.contents, question)
    findings = list(more)
    for finding in result.findings:
        if finding.code != "no-kernels":
            findings.append(finding)
    distribution = read.distribution
    return replace(
        result, findings=worst_first(findings), name=distribution.name, version=distribution.version
    )
