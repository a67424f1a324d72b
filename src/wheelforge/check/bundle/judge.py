"""Judging a bundle: each build as the wheel that it was, and the map against matrix, metadata and code."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from packaging.requirements import InvalidRequirement, Requirement

from wheelforge.check.bundle.picks import builds_for, drivers_by_build
from wheelforge.check.bundle.view import contents_of_build, with_members
from wheelforge.check.contents import FileContents
from wheelforge.check.result import FileResult, Finding, GpuResult, Verdict
from wheelforge.cuda import Gpu, Target
from wheelforge.plan.cell import PromisedGpu
from wheelforge.plan.question import Question
from wheelforge.support.text import listed
from wheelforge.wheel.build_map import Build, BuildMap
from wheelforge.wheel.metadata import torch_specifier
from wheelforge.wheel.name import escape

Judge = Callable[[FileContents, Question], FileResult]
"""Judges a wheel that is no bundle."""

_ADVICE = "Build all of its cells, and merge them again."
_WORST_FIRST: tuple[Verdict, ...] = ("none", "partial", "unknown", "jit", "native")
# What a build that the GPUs in question never load may be excused from. Damage counts wherever it is.
_OF_ONE_MACHINE = ("kernel-missing", "gpu-unserved", "jit-only", "stub", "required-missing", "allow-unused")


def judge_bundle(contents: FileContents, asked: Question, judge: Judge) -> FileResult:
    """Judge each build of a bundle, and join the results. The findings are not sorted."""
    bundle = contents.bundle
    findings = list(_against_matrix(bundle, asked))
    if bundle is None:
        result = judge(contents, asked)
        return replace(result, findings=(*findings, *result.findings))
    findings += _against_metadata(bundle, contents)

    driver = asked.policy.min_driver
    picks = {each: drivers_by_build(bundle, each.gpu, asked) for each in _gpus_in_question(bundle, asked)}
    results = {}
    for build in bundle.builds:
        own = contents_of_build(contents, bundle, build)
        question = _question(bundle, build, asked)
        if picks:
            result = _judge_where_picked(own, question, build, picks, judge)
        else:
            result = judge(own, _with_gpus_of_others(question, build, bundle, asked))
        result = replace(result, findings=(*_against_code(build, own), *result.findings))
        results[build.name] = with_members(result, build)

    gpus = _gpu_results(bundle, list(results.values()), asked)
    for promise, builds in picks.items():
        if not builds:
            needed = _oldest_driver(bundle, promise.gpu)
            gpus[promise.gpu] = GpuResult(promise.gpu, "none", 0, 0, (), needed, common="none")
            findings.append(_nothing_fits(bundle, promise.gpu, driver, needed))
    of_builds = list(results.values())
    drivers = [gpu.driver for gpu in gpus.values()] or [result.driver for result in of_builds]
    return FileResult(
        inventory=contents.inventory,
        question=asked,
        findings=(*findings, *_joined_findings(results)),
        gpus={str(gpu): gpus[gpu] for gpu in sorted(gpus)},
        driver=max(filter(None, drivers), default=None),
        vendored=tuple(dict.fromkeys(chain.from_iterable(result.vendored for result in of_builds))),
        specialized=tuple(dict.fromkeys(chain.from_iterable(result.specialized for result in of_builds))),
        run_time_compilers=of_builds[0].run_time_compilers,
        builds=bundle.names,
    )


def _gpus_in_question(bundle: BuildMap, asked: Question) -> Sequence[PromisedGpu]:
    """Return the GPUs to pick builds for. With no GPU or driver given, each build answers for its own."""
    if asked.gpus or asked.policy.min_driver is None:
        return asked.gpus
    return list(_promises(bundle.builds, asked).values())


def _promises(builds: Iterable[Build], asked: Question) -> dict[Gpu, PromisedGpu]:
    """Collect the GPUs that these builds' cells promise. Without a matrix, those of their targets."""
    promises: dict[Gpu, PromisedGpu] = {}
    for build in builds:
        of_cell = asked.builds[build.name].gpus if build.name in asked.builds else ()
        targets = asked.targets or [target for target in build.targets if not target.ptx] or build.targets
        for promise in of_cell or [PromisedGpu(target.gpu) for target in targets]:
            promises.setdefault(promise.gpu, promise)
    return promises


def _with_gpus_of_others(question: Question, build: Build, bundle: BuildMap, asked: Question) -> Question:
    """Add other builds' GPUs on which the loader prefers this one, as when its sm_80 displaces an sm_89."""
    if build.torch or not question.policy.kernels:
        return question
    own = _promises([build], asked)
    taken_over = []
    for gpu, promise in _promises(bundle.builds, asked).items():
        if gpu not in own and build in builds_for(bundle, gpu, None):
            taken_over.append(promise)
    return replace(question, gpus=(*own.values(), *taken_over)) if taken_over else question


def _question(bundle: BuildMap, build: Build, asked: Question) -> Question:
    """Return the question for one build: its cell's, or without a matrix, the user's."""
    question = asked.builds.get(build.name)
    if question is None:
        stand_ins = {**build.stand_ins, **asked.stand_ins}
        question = replace(asked, cuda=build.cuda, stand_ins=stand_ins, builds={}, cell=None)
    if asked.targets:
        targets = [target for target in asked.targets if _is_due(target, build, bundle)]
        question = replace(question, targets=tuple(targets))
    return question


def _is_due(target: Target, build: Build, bundle: BuildMap) -> bool:
    """Whether a build must have this target. It is excused if only another build's CUDA can compile it."""
    return build.cuda.compiles(target) or not any(other.cuda.compiles(target) for other in bundle.builds)


def _judge_where_picked(
    contents: FileContents,
    question: Question,
    build: Build,
    picks: Mapping[PromisedGpu, Mapping[str, int | None]],
    judge: Judge,
) -> FileResult:
    """Judge a build on the GPUs that may get it. If none does, keep only the findings of any machine."""
    by_jit = {promise.gpu for promise in question.gpus if promise.jit}
    promises = []
    drivers = []
    for promise, builds in picks.items():
        if build.name in builds:
            promises.append(PromisedGpu(promise.gpu, jit=promise.jit or promise.gpu in by_jit))
            drivers.append(builds[build.name])
    if promises:
        driver = min(filter(None, drivers), default=question.policy.min_driver)
        policy = replace(question.policy, min_driver=driver)
        return judge(contents, replace(question, gpus=tuple(promises), policy=policy))
    policy = replace(question.policy, min_driver=None)
    result = judge(contents, replace(question, gpus=(), named_gpus=(), policy=policy))
    findings = [finding for finding in result.findings if finding.code not in _OF_ONE_MACHINE]
    return replace(result, findings=tuple(findings), gpus={}, driver=None, specialized=())


def _gpu_results(bundle: BuildMap, results: Iterable[FileResult], asked: Question) -> dict[Gpu, GpuResult]:
    """Join the builds' results into one for each GPU."""
    by_gpu: dict[Gpu, list[GpuResult]] = {}
    for result in results:
        for gpu in result.gpus.values():
            by_gpu.setdefault(gpu.gpu, []).append(gpu)
    joined = {}
    for number, judged in by_gpu.items():
        names = drivers_by_build(bundle, number, asked)
        joined[number] = _worst_of([each for each in judged if each.builds[0] in names] or judged)
    return joined


def _worst_of(results: Sequence[GpuResult]) -> GpuResult:
    """Join the results of the builds that a GPU may get: the worst verdict, and the oldest driver."""
    worst = min(reversed(results), key=lambda result: _WORST_FIRST.index(result.verdict))
    coverage = {each.binary: each for each in chain.from_iterable(result.coverage for result in results)}
    return replace(
        worst,
        common=min((result.common for result in results), key=_WORST_FIRST.index),
        driver=min(filter(None, (result.driver for result in results)), default=None),
        coverage=tuple(coverage.values()),
        builds=tuple(result.builds[0] for result in results),
    )


def _oldest_driver(bundle: BuildMap, gpu: Gpu) -> int | None:
    """Return the oldest driver with which some build runs on this GPU."""
    return min(filter(None, (build.oldest_driver(gpu) for build in bundle.builds)), default=None)


def _nothing_fits(bundle: BuildMap, gpu: Gpu, driver: int | None, needed: int | None) -> Finding:
    if driver and needed:
        message = f"no build runs on {gpu} with driver {driver}: it needs driver {needed} or later"
        return Finding("driver-too-old", message, gpus=(gpu,), facts=("code",), driver=needed)
    lines = [f"no build has code for {gpu}"]
    lines += [f"{build.name}: {listed(build.targets)}" for build in bundle.builds]
    return Finding("gpu-unserved", "\n".join(lines), gpus=(gpu,), facts=("no-code",))


def _joined_findings(results: Mapping[str, FileResult]) -> list[Finding]:
    """List each finding once. One that only some builds have names them."""
    builds_with: dict[Finding, list[str]] = {}
    for name, result in results.items():
        for finding in dict.fromkeys(result.findings):
            builds_with.setdefault(finding, []).append(name)
    findings = []
    for finding, names in builds_with.items():
        if len(names) < len(results):
            finding = replace(finding, message=f"{listed(names)}: {finding.message}", builds=tuple(names))
        findings.append(finding)
    return findings


def _against_matrix(bundle: BuildMap | None, question: Question) -> Iterator[Finding]:
    """Report builds that only the matrix has, or only the bundle."""
    if not question.builds:
        return
    if bundle is None:
        message = f"the matrix bundles {listed(question.builds)}, but this wheel is no bundle"
        yield Finding("bundle-map", f"{message}\n{_ADVICE}", facts=("no-bundle",))
        return
    if lacking := [name for name in question.builds if name not in bundle.names]:
        message = f"the bundle lacks {listed(lacking)}, which the matrix has\n{_ADVICE}"
        yield Finding("bundle-map", message, facts=tuple(f"missing {name}" for name in lacking))
    if extra := [name for name in bundle.names if name not in question.builds]:
        message = f"the bundle holds {listed(extra)}, which the matrix lacks\n{_ADVICE}"
        yield Finding("bundle-map", message, facts=tuple(f"extra {name}" for name in extra))


def _against_metadata(bundle: BuildMap, contents: FileContents) -> Iterator[Finding]:
    """Report a requirement on torch that is not exactly the bundled releases."""
    releases = [build.torch for build in bundle.builds if build.torch]
    if not releases or contents.wheel is None:
        return
    for line in contents.wheel.metadata.all("Requires-Dist"):
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        is_torch = escape(requirement.name) == "torch" and not requirement.marker
        if is_torch and requirement.specifier == torch_specifier(releases):
            return
    message = f"METADATA does not require exactly the bundled torch, {listed(dict.fromkeys(releases))}"
    yield Finding("bundle-map", f"{message}\n{_ADVICE}", facts=("requires-torch",))


def _against_code(build: Build, contents: FileContents) -> Iterator[Finding]:
    """Report targets that the map gives a build but its code lacks. `contents` are the build's alone."""
    built = set()
    for binary in contents.inventory.binaries:
        for image in binary.images:
            if image.target and (image.kernels or image.undecoded):
                built.add(image.target)
    unbuilt = []
    for target in build.targets:
        # A module may have its own target in place of the cell's, such as 90a for 90.
        if built and not any(each.ptx == target.ptx and each.runs_on(target.gpu) for each in built):
            unbuilt.append(target)
    if unbuilt:
        message = f"it has no kernel for {listed(unbuilt)}, for which the loader would pick it"
        yield Finding("bundle-map", f"{message}\n{_ADVICE}", targets=tuple(unbuilt))
