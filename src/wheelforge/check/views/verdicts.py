"""The document of `check`: each GPU's verdict, each library's, and the findings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from wheelforge.binary.inventory import Binary
from wheelforge.check.result import Coverage, FileResult
from wheelforge.check.tally import tally, target_names
from wheelforge.check.views import causes
from wheelforge.check.views.advice import advice
from wheelforge.report import terminal
from wheelforge.report.document import Block, Conclusion, Document, Foldout, Panel, Table
from wheelforge.support.text import count, format_size, listed

CAVEAT = "The check proves that kernels are present, not that they are correct."
_FOLDED = "This report is folded: --unfold shows everything, and so does --json."
_MOST_LINES = 60
_FRAME_LINES = 4  # The title with an empty line, the hint and the conclusion.
_MOST_LIBRARIES = 7
_MOST_NAMES = 3
_MOST_TARGETS = 5
_LONGEST_PATH = 48
_WORST_FIRST = ("none", "partial", "unknown", "jit", "aside", "native", "-")


def check_document(
    results: Sequence[FileResult], *, everything: bool = False, interactive: bool = False
) -> Document:
    """Report on each file, and count those that passed if there are several."""
    files = [file_document(result, everything=everything, interactive=interactive) for result in results]
    if len(results) < 2:
        return Document(files)
    passed = sum(result.ok for result in results)
    total = Conclusion(passed == len(results), f"{passed:,} of {len(results):,} files passed")
    return Document(files, conclusion=total)


def file_document(result: FileResult, *, everything: bool = False, interactive: bool = False) -> Document:
    """Report on one file, folded to fit 60 lines of a terminal.

    `everything` folds nothing. `interactive` is for a page: what is folded is a click away, and a map
    shows each kernel.
    """
    blocks: list[Block]
    hint = ""
    if interactive:
        blocks = _page_blocks(result, everything)
    else:
        blocks = [*_panels(result, everything=True), *causes.each_in_full(result.findings)]
        if not everything:
            whole, blocks = blocks, _folded_blocks(result)
            if len(blocks) < len(whole) or any(block not in whole for block in blocks):
                hint = _FOLDED
    return Document(blocks, _title(result), _facts(result), _conclusion(result), hint)


def _folded_blocks(result: FileResult) -> list[Block]:
    panels = _panels(result, everything=False)
    room = _MOST_LINES - _FRAME_LINES - sum(map(terminal.height, panels))
    notices, omitted = causes.fold(causes.by_cause(result.findings), room)
    blocks: list[Block] = [*panels, *notices]
    if omitted:
        blocks.append(Panel(notes=tuple(omitted), indented=False))
    return blocks


def _page_blocks(result: FileResult, everything: bool) -> list[Block]:
    from wheelforge.check.views import kernel_map  # Terminal text starts faster without it.

    panels = _panels(result, everything=everything)
    blocks: list[Block] = [*panels]
    if unfolded := [panel for panel in _panels(result, everything=True) if panel not in panels]:
        blocks.append(Foldout("Show everything", unfolded))
    blocks += [cause.with_foldout() for cause in causes.by_cause(result.findings)]
    blocks.append(kernel_map.by_gpu(result) if result.gpus else kernel_map.by_target(result.inventory))
    return blocks


def _title(result: FileResult) -> str:
    if result.name is not None:
        return f"{result.name} {result.version}".rstrip()
    return PurePath(result.path).name


def _facts(result: FileResult) -> list[str]:
    found = [format_size(result.inventory.size)] if result.inventory.size else []
    if result.question.cell:
        found.append(f"cell {result.question.cell}")
    if result.builds:
        found.append(f"builds {listed(result.builds, 8)}")
    if result.driver:
        found.append(f"driver {result.driver} or later")
    return found


def _conclusion(result: FileResult) -> Conclusion:
    text = "passed" if result.ok else "failed"
    if severities := Counter(finding.severity for finding in result.findings):
        text += f": {listed(count(number, severity) for severity, number in severities.items())}"
    return Conclusion(result.ok, text, CAVEAT)


def _panels(result: FileResult, *, everything: bool) -> list[Panel]:
    most_names = None if everything else _MOST_NAMES
    own = [binary for binary in result.inventory.binaries if binary.path not in result.vendored]
    notes = []
    if result.gpus:
        most_libraries = None if everything else _MOST_LIBRARIES
        panels = [Panel(table=_gpu_table(result)), _library_panel(result, most_libraries)]
        if targets := target_names(own):
            notes.append(f"Built for {listed(targets)}")
    else:
        panels = [Panel(table=_target_table(own))]
    notes += _set_aside_notes(result, most_names)
    if result.vendored:
        how = "judged by GPU only" if result.gpus else "not judged, as no GPU was asked about"
        notes.append(f"NVIDIA's libraries, {how}: {listed(result.vendored, most_names)}")
    if result.run_time_compilers:
        evidence = listed(result.run_time_compilers, most_names)
        notes.append(f"It seems to compile kernels at run time, and no check sees those: {evidence}")
    panels.append(Panel(notes=tuple(notes)))
    return [panel for panel in panels if panel.table.rows or panel.notes]


def _target_table(binaries: Iterable[Binary]) -> Table:
    costs = tally(binaries)
    total = sum(cost.bytes for cost in costs.values()) or 1
    rows = []
    for target, cost in costs.items():
        rows.append((target, f"{cost.kernels:,}", format_size(cost.bytes), f"{cost.bytes / total:.0%}"))
    return Table(("target", "kernels", "size", "share"), tuple(rows), numeric=frozenset({1, 2, 3}))


def _gpu_table(result: FileResult) -> Table:
    """Show each GPU's verdict and advice. `common` has a column only where it differs from a verdict."""
    with_common = any(gpu.common != gpu.verdict for gpu in result.gpus.values())
    header = ("GPU", "verdict", "common") if with_common else ("GPU", "verdict")
    lines = advice(result)
    rows = []
    for name, gpu in result.gpus.items():
        title = f"{name:<5} {gpu.gpu.products}".rstrip()
        verdicts = (gpu.verdict, gpu.common) if with_common else (gpu.verdict,)
        rows.append((title, *verdicts, f"{gpu.running:,}/{gpu.kernels:,}", lines[name].text))
    return Table((*header, "kernels", "what to do"), tuple(rows), numeric=frozenset({len(header)}))


def _library_panel(result: FileResult, most: int | None) -> Panel:
    """Show each library's verdict on each GPU, the worst first, in at most `most` rows."""
    states: dict[str, list[str]] = defaultdict(lambda: ["-"] * len(result.gpus))
    kernels: dict[str, int] = defaultdict(int)
    for column, gpu in enumerate(result.gpus.values()):
        for coverage in gpu.coverage:
            states[coverage.binary][column] = _state(coverage)
            kernels[coverage.binary] = max(kernels[coverage.binary], len(coverage.kernels))
    paths = sorted(states, key=lambda path: (_badness(states[path]), -kernels[path], path))

    # Where there is no room for all, libraries that fare alike share a row.
    crowded = most is not None and len(paths) > most
    groups: dict[object, list[str]] = defaultdict(list)
    for path in paths:
        groups[tuple(states[path]) if crowded else path].append(path)
    rows = []
    left_out = len(paths)
    for group in list(groups.values())[:most]:
        names = group if most is None else [_shortened(path) for path in group]
        rows.append((listed(names, 1), f"{sum(kernels[path] for path in group):,}", *states[group[0]]))
        left_out -= len(group)
    table = Table(("library", "kernels", *result.gpus), tuple(rows), frozenset({1}), names=frozenset({0}))
    notes = (f"and {count(left_out, 'more file')}, none of them worse",) if left_out else ()
    return Panel(table=table, notes=notes)


def _set_aside_notes(result: FileResult, most: int | None) -> list[str]:
    if not result.specialized:
        return []
    how = "Set aside" if result.question.allow_specialized else "--allow-specialized would set aside"
    notes = [f"{how} as specialised for other GPUs (marked * or aside):"]
    kernels: Counter[tuple[str, str]] = Counter()
    for code in result.specialized:
        targets = listed(code.targets, None if most is None else _MOST_TARGETS)
        kernels[code.binary, targets] += len(code.kernels)
    ranked = kernels.most_common()
    for (binary, targets), number in ranked[:most]:
        notes.append(f"  {count(number, 'kernel')} for {targets} in {binary}")
    if most is not None and len(ranked) > most:
        rest = sum(number for _, number in ranked[most:])
        notes.append(f"  and {count(rest, 'kernel')} in {count(len(ranked) - most, 'more group')}")
    return notes


def _state(coverage: Coverage) -> str:
    if coverage.common is None:
        return "aside"
    return f"{coverage.common}*" if coverage.set_aside else coverage.common


def _badness(states: Sequence[str]) -> int:
    return min(_WORST_FIRST.index(state.rstrip("*")) for state in states)


def _shortened(path: str) -> str:
    """Cut out the middle of a long path, since the files of one folder differ at either end."""
    if len(path) <= _LONGEST_PATH:
        return path
    start = _LONGEST_PATH // 4
    return f"{path[:start]}…{path[start + 1 - _LONGEST_PATH :]}"
