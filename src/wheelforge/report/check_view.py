"""What `check` shows of one file, before it takes the form of terminal text, Markdown or HTML."""

from dataclasses import dataclass

from wheelforge.check.result import FileResult
from wheelforge.check.tally import target_names
from wheelforge.report import causes, libraries, tables
from wheelforge.report.advice import advice
from wheelforge.report.tables import Section, Table
from wheelforge.support.text import listed

SEE_ALL = "This report is folded: --unfold shows everything, and so does --json."
_MOST_LINES = 60
_FRAME_LINES = 4  # The title with an empty line, SEE_ALL and the conclusion.
_MOST_LIBRARIES = 7
_MOST_NAMES = 3


@dataclass(frozen=True)
class CheckView:
    sections: list[Section]
    causes: list[causes.Cause]
    omitted: list[str]
    """A line for each code of which some findings are not shown."""
    folded: bool


def check_view(result: FileResult, *, everything: bool = False) -> CheckView:
    """Unless everything is asked for, what fits in 60 lines of a terminal."""
    whole = CheckView(sections(result, everything=True), causes.each_in_full(result.findings), [], False)
    if everything:
        return whole
    short = sections(result, everything=False)
    room = _MOST_LINES - _FRAME_LINES - sum(map(_height, short))
    shown, omitted = causes.fold(causes.by_cause(result.findings), room)
    folded = short != whole.sections or len(shown) < len(whole.causes)
    folded = folded or any(cause not in whole.causes for cause in shown)
    return CheckView(short, shown, omitted, folded)


def sections(result: FileResult, *, everything: bool) -> list[Section]:
    most_names = None if everything else _MOST_NAMES
    own = [binary for binary in result.inventory.binaries if binary.path not in result.vendored]
    notes = []
    if result.gpus:
        table, left_out = libraries.library_table(result, None if everything else _MOST_LIBRARIES)
        found = [Section("", _gpu_table(result)), Section("", table, tuple(left_out))]
        if targets := target_names(own):
            notes.append(f"Built for {listed(targets)}")
    else:
        found = [Section("", tables.target_table(own))]
    notes += libraries.set_aside_notes(result, most_names)
    if result.vendored:
        how = "judged by GPU only" if result.gpus else "not judged, as no GPU was asked about"
        notes.append(f"NVIDIA's libraries, {how}: {listed(result.vendored, most_names)}")
    if result.run_time_compilers:
        evidence = listed(result.run_time_compilers, most_names)
        notes.append(f"It seems to compile kernels at run time, and no check sees those: {evidence}")
    found.append(Section("", Table((), ()), tuple(notes)))
    return [section for section in found if section.table.rows or section.notes]


def _gpu_table(result: FileResult) -> Table:
    """`common` has a column only where it says something new."""
    with_common = any(gpu.common != gpu.verdict for gpu in result.gpus.values())
    header = ("GPU", "verdict", "common") if with_common else ("GPU", "verdict")
    lines = advice(result)
    rows = []
    for name, gpu in result.gpus.items():
        title = f"{name:<5} {gpu.gpu.products}".rstrip()
        verdicts = (gpu.verdict, gpu.common) if with_common else (gpu.verdict,)
        rows.append((title, *verdicts, f"{gpu.running:,}/{gpu.kernels:,}", lines[name].text))
    return Table((*header, "kernels", "what to do"), tuple(rows), numeric=frozenset({len(header)}))


def _height(section: Section) -> int:
    table = len(section.table.rows) + 1 if section.table.rows else 0
    return table + len(section.notes) + 1
