"""The check of a whole environment: one line for each GPU, then what stands in the way."""

from typing import Any

from wheelforge.check.environment.check import EnvironmentResult
from wheelforge.check.result import FileResult, Finding
from wheelforge.check.views.as_json import check_json
from wheelforge.check.views.verdicts import CAVEAT, file_document, jit_remark
from wheelforge.report.document import Block, Conclusion, Document, Panel, Table
from wheelforge.support.text import count, listed

_NO_KERNELS = "-"
_COMMANDS = ("pip ", "uv pip ")
_UNREAD = {"unreadable", "undecoded"}


def environment_json(result: EnvironmentResult) -> dict[str, Any]:
    about = {"source": result.source, "distributions": result.distributions, "notes": list(result.notes)}
    return check_json(result.files) | {"ok": result.ok, "environment": about}


def environment_document(
    result: EnvironmentResult, *, everything: bool = False, interactive: bool = False
) -> Document:
    """Sum up the environment, and report on each distribution that failed. Either option reports on all."""
    facts = [count(result.distributions, "distribution")]
    blocks: list[Block] = []
    reasons = []
    if driver := max((file.driver or 0 for file in result.files), default=0):
        facts.append(f"driver {driver} or later")
        needing = [_what_needs(file, driver) for file in result.files if file.driver == driver]
        reasons.append(f"Driver {driver} is needed by {listed(needing, 3)}.")
    gpus = [str(gpu) for gpu in sorted({each.gpu for file in result.files for each in file.gpus.values()})]
    if gpus and all(file.question.gpus for file in result.files):
        blocks.append(Panel(notes=tuple(f"{gpu:<5} {_answer(result, gpu)}" for gpu in gpus)))
    if result.files:
        blocks.append(Panel(table=_table(result, gpus)))
    if notes := (*reasons, *_warnings(result), *result.notes):
        blocks.append(Panel(notes=notes))
    for file in result.files:
        if everything or interactive or not file.ok:
            blocks.append(file_document(file, everything=everything, interactive=interactive))
    return Document(blocks, result.source, facts, _conclusion(result))


def _what_needs(file: FileResult, driver: int) -> str:
    """Name a distribution that needs this driver, with the GPUs on which it does."""
    needing = [each for each in file.gpus.values() if each.driver == driver]
    if not needing:
        return str(file.name)
    by_jit = all(any(coverage.jit for coverage in each.coverage) for each in needing)
    return f"{file.name} ({'PTX ' if by_jit else ''}on {listed((each.gpu for each in needing), 4)})"


def _answer(result: EnvironmentResult, gpu: str) -> str:
    """Say in one line whether the whole environment runs on a GPU."""
    failing = []
    unread = []
    for file in result.files:
        codes = set()
        for finding in file.findings:
            if finding.severity == "error" and _bears_on(finding, gpu):
                codes.add(finding.code)
        if codes - _UNREAD:
            failing.append(f"{file.name} ({listed(sorted(codes))})")
        elif codes:
            unread.append(file.name)
    if failing:
        return f"fails: {listed(failing, 4)}"
    if unread:
        return f"not known: {listed(unread, 4)} could not be read in full"

    excused = []
    for file in result.files:
        if any(finding.accepted and _bears_on(finding, gpu) for finding in file.findings):
            excused.append(file.name)
    if excused:
        return f"passes, but only as the baseline accepts the errors of {listed(excused, 4)}"

    by_verdict: dict[str, list[str | None]] = {}
    for file in result.files:
        by_verdict.setdefault(_verdict(file, gpu), []).append(file.name)
    by_verdict.pop(_NO_KERNELS, None)
    if not by_verdict:
        return "no distribution has a kernel for the check to judge"
    by_verdict.pop("native", None)
    by_jit = by_verdict.pop("jit", None)
    if by_verdict:
        names = sorted(str(name) for names in by_verdict.values() for name in names)
        return f"passes, with gaps in {listed(names, 4)} that the policy accepts"
    return f"runs, once the driver has compiled the PTX of {listed(by_jit, 4)}" if by_jit else "runs"


def _bears_on(finding: Finding, gpu: str) -> bool:
    return not finding.gpus or gpu in map(str, finding.gpus)


def _verdict(file: FileResult, gpu: str) -> str:
    """Return the verdict that the distribution was judged by: the whole one, or that of its common code."""
    found = file.gpus.get(gpu)
    if found is None:
        return _NO_KERNELS
    is_unread = any(finding.code in _UNREAD for finding in file.findings)
    only_vendored = all(each.binary in file.vendored for each in found.coverage)
    if not is_unread and (not found.kernels or (only_vendored and file.ok)):
        return _NO_KERNELS
    return found.common if file.question.allow_specialized else found.verdict


def _table(result: EnvironmentResult, gpus: list[str]) -> Table:
    rows = []
    for file in result.files:
        verdicts = [_verdict(file, gpu) for gpu in gpus]
        remarks = [] if file.ok else ["FAILED"]
        if file.specialized and file.question.allow_specialized:
            remarks.append("specialised code set aside")
        if file.run_time_compilers:
            remarks.append("compiles kernels at run time")
        rows.append((file.name or "", file.version or "", *verdicts, "; ".join(remarks)))
    return Table(("distribution", "version", *gpus, ""), tuple(rows))


def _warnings(result: EnvironmentResult) -> list[str]:
    """List the warnings of the distributions that passed, one line for each code."""
    lines = []
    for file in result.files:
        by_code: dict[str, list[Finding]] = {}
        for finding in file.findings if file.ok else ():
            by_code.setdefault(finding.code, []).append(finding)
        for code, (first, *others) in by_code.items():
            place = ": ".join(filter(None, (file.name, first.binary, first.message.partition("\n")[0])))
            lines.append(f"warning[{code}] {place}" + (f" (and {len(others):,} more)" if others else ""))
            if (cure := first.message.rpartition("\n")[2]).startswith(_COMMANDS):
                lines.append(f"  {cure}")
    return lines


def _conclusion(result: EnvironmentResult) -> Conclusion:
    if not result.files:
        nothing = "No distribution holds GPU code or links a CUDA library: nothing here runs on a GPU."
        return Conclusion(result.ok, nothing)
    if failed := [file.name for file in result.files if not file.ok]:
        return Conclusion(False, f"failed: {listed(failed)}{jit_remark(result.files)}")
    return Conclusion(True, "passed", CAVEAT)
