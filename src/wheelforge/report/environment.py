"""The check of a whole environment: one line for each GPU, then what stands in the way."""

from typing import Any

from wheelforge.check.baseline import REMARK
from wheelforge.check.environment.check import EnvironmentResult
from wheelforge.check.result import FileResult, Finding, SpecializedCode
from wheelforge.cuda import Gpu
from wheelforge.report import data, html, markdown, tables, terminal
from wheelforge.support.text import count, listed, printable

_NO_KERNELS = "-"
_UNREAD = {"unreadable", "undecoded"}


def environment_dict(result: EnvironmentResult) -> dict[str, Any]:
    about = {"source": result.source, "distributions": result.distributions, "notes": list(result.notes)}
    return data.check_dict(result.files) | {"ok": result.ok, "environment": about}


def render_text(result: EnvironmentResult, *, color: bool = False, everything: bool = False) -> str:
    blocks = [_summary(result, color=color)]
    for file in _in_detail(result, everything):
        blocks.append(terminal.render_check(file, color=color, everything=everything))
    return "\n\n\n".join([*blocks, _conclusion(result)])


def render_markdown(result: EnvironmentResult, *, everything: bool = False) -> str:
    blocks = [markdown.fenced(f"{_summary(result)}\n\n{_conclusion(result)}")]
    if files := _in_detail(result, everything):
        blocks.append(markdown.render_check(files, everything=everything))
    return "\n\n".join(blocks)


def render_html(result: EnvironmentResult, *, everything: bool = False) -> str:
    preface = f"{_summary(result)}\n\n{_conclusion(result)}"
    return html.render_check(result.files, everything=everything, preface=preface)


def _in_detail(result: EnvironmentResult, everything: bool) -> list[FileResult]:
    return [file for file in result.files if everything or not file.ok]


def _summary(result: EnvironmentResult, *, color: bool = False) -> str:
    heading = f"{result.source}   {count(result.distributions, 'distribution')}"
    if driver := max((file.driver or 0 for file in result.files), default=0):
        heading += f"   driver {driver} or later"
    blocks = [_line(heading)]
    gpus = _gpus(result)
    if gpus and all(file.question.gpus for file in result.files):
        blocks.append("\n".join(_line(f"  {gpu:<5} {_answer(result, gpu)}") for gpu in gpus))
    if result.files:
        blocks.append(terminal.render_table(_table(result, gpus), indent="  ", color=color))
    if notes := [*_warnings(result), *result.notes]:
        blocks.append("\n".join(_line(f"  {note}") for note in notes))
    return "\n\n".join(blocks)


def _gpus(result: EnvironmentResult) -> list[str]:
    gpus: set[Gpu] = set()
    for file in result.files:
        gpus.update(each.gpu for each in file.gpus.values())
    return [str(gpu) for gpu in sorted(gpus)]


def _answer(result: EnvironmentResult, gpu: str) -> str:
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
        if any(finding.message.endswith(REMARK) and _bears_on(finding, gpu) for finding in file.findings):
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
    """The one that it was judged by."""
    found = file.gpus.get(gpu)
    if found is None:
        return _NO_KERNELS
    is_unread = any(finding.code in _UNREAD for finding in file.findings)
    only_bundled = all(each.binary in file.vendored for each in found.coverage)
    if not is_unread and (not found.kernels or (only_bundled and file.ok)):
        return _NO_KERNELS
    return (found.common or found.verdict) if file.question.allow_specialized else found.verdict


def _table(result: EnvironmentResult, gpus: list[str]) -> tables.Table:
    rows = []
    for file in result.files:
        verdicts = [_verdict(file, gpu) for gpu in gpus]
        remarks = [] if file.ok else ["FAILED"]
        if any(set(map(str, code.gpus)).intersection(gpus) for code in _set_aside(file)):
            remarks.append("specialised code set aside")
        if file.run_time_compilers:
            remarks.append("compiles kernels at run time")
        rows.append((_line(file.name or ""), _line(file.version or ""), *verdicts, "; ".join(remarks)))
    return tables.Table(("distribution", "version", *gpus, ""), tuple(rows))


def _set_aside(file: FileResult) -> tuple[SpecializedCode, ...]:
    return file.specialized if file.question.allow_specialized else ()


def _warnings(result: EnvironmentResult) -> list[str]:
    """One line for each code of a distribution that passed. One that failed has its own report."""
    lines = []
    for file in result.files:
        by_code: dict[str, list[Finding]] = {}
        for finding in file.findings if file.ok else ():
            by_code.setdefault(finding.code, []).append(finding)
        for code, (first, *others) in by_code.items():
            place = ": ".join(filter(None, (file.name, first.binary, first.message.partition("\n")[0])))
            lines.append(f"warning[{code}] {place}" + (f" (and {len(others):,} more)" if others else ""))
    return lines


def _conclusion(result: EnvironmentResult) -> str:
    if not result.files:
        return "No distribution holds GPU code or links a CUDA library: nothing here runs on a GPU."
    failed = [file.name for file in result.files if not file.ok]
    if failed:
        return _line(f"failed: {listed(failed)}")
    return f"passed. {tables.CAVEAT}"


def _line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
