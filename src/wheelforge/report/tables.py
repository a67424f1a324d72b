"""What `inspect` and `check` show, before it takes the form of terminal text, Markdown or HTML."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.result import FileResult, Finding
from wheelforge.check.tally import tally
from wheelforge.check.vendor import vendored_libraries
from wheelforge.support.text import count, format_size, listed

CAVEAT = "The check proves that kernels are present, not that they are correct."
_MOST_FINDINGS = 8


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    numeric: frozenset[int] = frozenset()
    """The columns to align right."""
    names: frozenset[int] = frozenset()
    """The columns of names from the file, which are not to be trusted."""


@dataclass(frozen=True)
class Section:
    """A table with its notes. The title and the table may be empty."""

    title: str
    table: Table
    notes: tuple[str, ...] = ()


def file_name(inventory: Inventory) -> str:
    return PurePath(inventory.path).name


def title(result: FileResult) -> str:
    if result.name is not None:
        return f"{result.name} {result.version}".rstrip()
    return file_name(result.inventory)


def facts(result: FileResult) -> list[str]:
    found = [format_size(result.inventory.size)] if result.inventory.size else []
    if result.question.cell:
        found.append(f"cell {result.question.cell}")
    if result.builds:
        found.append(f"builds {listed(result.builds, 8)}")
    if result.driver:
        found.append(f"driver {result.driver} or later")
    return found


def target_table(binaries: Iterable[Binary]) -> Table:
    costs = tally(binaries)
    total = sum(cost.bytes for cost in costs.values()) or 1
    rows = []
    for target, cost in costs.items():
        rows.append((target, f"{cost.kernels:,}", format_size(cost.bytes), f"{cost.bytes / total:.0%}"))
    return Table(("target", "kernels", "size", "share"), tuple(rows), numeric=frozenset({1, 2, 3}))


def fold_findings(findings: Sequence[Finding]) -> tuple[list[Finding], list[str]]:
    """The first few findings of each code, and a line for each code that has more."""
    seen: Counter[str] = Counter()
    shown = []
    for finding in findings:
        label = f"{finding.severity}[{finding.code}]"
        seen[label] += 1
        if seen[label] <= _MOST_FINDINGS:
            shown.append(finding)
    omitted = []
    for label, number in seen.items():
        if number > _MOST_FINDINGS:
            omitted.append(f"{label} {number - _MOST_FINDINGS:,} more; --json lists all")
    return shown, omitted


def conclusion(result: FileResult) -> str:
    verdict = "passed" if result.ok else "failed"
    if not result.findings:
        return verdict
    severities = Counter(finding.severity for finding in result.findings)
    counts = [count(number, severity) for severity, number in severities.items()]
    return f"{verdict}: {listed(counts)}"


def binaries_to_list(inventory: Inventory) -> list[Binary]:
    """Those with device code, or with damage that may hide some."""
    return [binary for binary in inventory.binaries if binary.images or binary.problems]


def unread_reasons(binary: Binary) -> list[str]:
    undecoded = [image.undecoded for image in binary.images if image.undecoded]
    return [*binary.problems, *dict.fromkeys(undecoded)]


def own_binaries(inventory: Inventory) -> list[Binary]:
    """Those of the listed ones that the project's own build makes."""
    bundled = vendored_libraries(inventory)
    return [binary for binary in binaries_to_list(inventory) if binary.path not in bundled]
