"""One line for each GPU that says whether a file runs there, and what to do if not."""

from collections.abc import Sequence
from typing import NamedTuple

from wheelforge.check.result import FileResult, Finding, GpuResult
from wheelforge.support.text import count, listed

_RUNNING = ("native", "jit")
_MOST_TARGETS = 3


class Advice(NamedTuple):
    passes: bool
    """Whether no error bears on this GPU."""
    text: str


def advice(result: FileResult) -> dict[str, Advice]:
    """Write the advice for each GPU of a result, with the keys of `result.gpus`."""
    found = {}
    for name, gpu in result.gpus.items():
        # A finding that names no GPU bears on all.
        findings = [finding for finding in result.findings if gpu.gpu in finding.gpus or not finding.gpus]
        passes = all(finding.severity != "error" for finding in findings)
        text = _obstacle(result, gpu, findings) or _how_it_runs(result, gpu, findings)
        found[name] = Advice(passes, text)
    return found


def _obstacle(result: FileResult, gpu: GpuResult, findings: Sequence[Finding]) -> str | None:
    """Say what keeps kernels from running, if anything. Of several causes, it names the most basic."""
    codes = {finding.code for finding in findings}
    verdict = gpu.common if result.question.allow_specialized else gpu.verdict
    if "gpu-cpu" in codes:
        return "will fail: get the build for aarch64"
    if "gpu-driver" in codes:
        return f"will fail: there is no driver {result.question.policy.min_driver} for this GPU"
    if "no-kernels" in codes or (verdict == "none" and not _has_own_kernels(result)):
        if result.run_time_compilers:
            return "cannot tell: it seems to compile its kernels at run time"
        return "has no kernels of its own"
    if "driver-too-old" in codes and "kernel-missing" not in codes:
        return f"needs driver {_driver_needed(result, gpu)} or later"
    if verdict == "none":
        return f"will fail: get or build a wheel with sm_{gpu.gpu.sm}"
    if verdict == "partial" and not codes.isdisjoint(("kernel-missing", "gpu-unserved")):
        return _for_missing_kernels(result, gpu)
    if verdict == "unknown":
        return "cannot tell: some of the code could not be read"
    return None


def _has_own_kernels(result: FileResult) -> bool:
    for binary in result.inventory.binaries:
        if binary.path not in result.vendored and any(image.kernels for image in binary.images):
            return True
    return False


def _driver_needed(result: FileResult, gpu: GpuResult) -> int | None:
    # The file's own figure also covers its host code, but may come from another GPU's PTX.
    for finding in result.findings:
        if finding.code == "driver-too-old" and not finding.gpus:
            return result.driver
    return gpu.driver or result.driver


def _for_missing_kernels(result: FileResult, gpu: GpuResult) -> str:
    if gpu.common in _RUNNING:
        flags = "--allow-specialized"
        if gpu.common == "jit" and not result.question.allow_jit:
            flags += " --allow-jit"
        return f"common code runs: pass {flags} if the library picks kernels by GPU"
    return f"will fail in {_missing(result, gpu)}: get or build a wheel that has all for sm_{gpu.gpu.sm}"


def _missing(result: FileResult, gpu: GpuResult) -> str:
    number = 0
    for coverage in gpu.coverage:
        number += len(coverage.missing)
        if result.question.allow_specialized:
            number -= len(coverage.set_aside)
    return count(number, "kernel")


def _how_it_runs(result: FileResult, gpu: GpuResult, findings: Sequence[Finding]) -> str:
    verdict = gpu.common if result.question.allow_specialized else gpu.verdict
    errors = [finding.code for finding in findings if finding.severity == "error"]
    if others := [code for code in errors if code != "jit-only"]:
        return f"has its kernels, but see error[{others[0]}]"
    if "jit-only" in errors:
        return f"runs after a JIT delay: pass --allow-jit, or get or build a wheel with sm_{gpu.gpu.sm}"

    if verdict == "partial":
        text = f"runs, but for {_missing(result, gpu)} that the policy lets be missing"
    elif verdict == "jit":
        driver = f", with driver {gpu.driver} or later" if gpu.driver else ""
        text = f"runs after a JIT delay{driver}"
    else:
        text = f"runs ({listed(reversed(gpu.targets), _MOST_TARGETS)})"
    if gpu.builds:
        text += f", from {listed(gpu.builds, _MOST_TARGETS)}"
    for finding in findings:
        if finding.code == "stub" and not set(finding.targets).isdisjoint(gpu.targets):
            return f"{text}; see warning[stub]"
    return text
