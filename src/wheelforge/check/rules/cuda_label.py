"""The CUDA version in a wheel's name, and that of its cell, must be the one that it was built with."""

from collections.abc import Iterator

from wheelforge.binary.inventory import Binary, compilers_of
from wheelforge.check.context import CheckContext
from wheelforge.check.result import Finding, Severity
from wheelforge.check.vendor import runtime_major
from wheelforge.cuda import Toolkit
from wheelforge.support.text import listed
from wheelforge.wheel.name import Label, labels_of

_ADVICE = "Build with that toolkit first on the PATH and in CUDA_HOME, or correct the label."


def findings(context: CheckContext) -> Iterator[Finding]:
    for label, source in _claims(context).items():
        claim = f"{source} says CUDA {label}"
        if other_majors := list(_other_major(context, label, claim)):
            yield from other_majors
        else:
            yield from _other_minor(context, label, claim)


def _claims(context: CheckContext) -> dict[Label, str]:
    """Return each CUDA version that is claimed, and by what. A label that agrees with the cell adds none."""
    cuda = context.question.cuda
    claims = {}
    if context.wheel:
        for label in labels_of(context.wheel.name):
            if cuda is None or not label.fits(cuda):
                claims[label] = "the label"
    if cuda:
        claims[Label(cuda.major, cuda.minor)] = "the cell"
    return claims


def _own_libraries(context: CheckContext) -> dict[str, Binary]:
    """Return the project's host binaries with kernels, by path."""
    binaries = [component.binary for component in context.own_components]
    return {binary.path: binary for binary in binaries if binary.format in ("elf", "pe")}


def _other_major(context: CheckContext, label: Label, claim: str) -> Iterator[Finding]:
    own_libraries = _own_libraries(context)
    for binary in context.inventory.binaries:
        linked = runtime_major(binary)
        # A static runtime leaves no name behind, but it is that of the compiler.
        compilers = compilers_of([binary]) if binary.path in own_libraries else set()
        if linked and linked != label.major:
            truth = f"links the runtime of CUDA {linked}"
            facts: tuple[str, ...] = (f"claimed {label}", f"runtime {linked}")
        elif compilers and all(toolkit.major != label.major for toolkit in compilers):
            truth = f"was compiled by CUDA {listed(sorted(compilers))}"
            facts = _compiler_facts(label, compilers)
        else:
            continue
        message = f"{claim}, but this file {truth}\n{_ADVICE}"
        yield Finding("cuda-label", message, binary=binary.path, facts=facts)


def _other_minor(context: CheckContext, label: Label, claim: str) -> Iterator[Finding]:
    compilers = compilers_of(_own_libraries(context).values())
    if compilers and not any(map(label.fits, compilers)):
        # Machine code runs on any driver of its major version, but a cell's wheel must come from its toolkit.
        severity: Severity = "error" if context.question.cuda else "warning"
        message = f"{claim}, but the kernels were compiled by CUDA {listed(sorted(compilers))}\n{_ADVICE}"
        yield Finding("cuda-label", message, severity, facts=_compiler_facts(label, compilers))


def _compiler_facts(label: Label, compilers: set[Toolkit]) -> tuple[str, ...]:
    return (f"claimed {label}", *(f"compiler {toolkit}" for toolkit in sorted(compilers)))
