"""What the launcher found in the sources that include one of torch's umbrella headers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wheelforge.compiler.journal import Journal
from wheelforge.compiler.launcher.includes import Include
from wheelforge.compiler.launcher.lighter_headers import changed_function

Report = Mapping[str, Any]
"""The value of an `examined` event: one compile of a source."""


@dataclass(frozen=True)
class Choice:
    """Lighter headers for a source."""

    level: int
    """Each level's first header includes those of the levels below."""
    headers: tuple[str, ...]
    replaced: frozenset[str]


@dataclass(frozen=True)
class Source:
    """A source of one build. Files have their stable names."""

    name: str
    file: str
    """The same behind any links."""
    includes: Sequence[Include]
    """The lines by which it gets umbrella headers, in the preprocessor's order."""
    choices: Sequence[Choice]
    """The best first."""
    reason: str
    """Why it has no choice, or no lighter one."""
    uses_python: bool
    kernels: frozenset[str]
    reports: Sequence[Report]
    """One for each set of macros that it was compiled with."""

    def change_in(self, patched: "Source | None") -> str | None:
        """Say how the project's own code differs in the patched source, if it does."""
        if patched is None or len(patched.reports) != len(self.reports):
            return "the patched project compiles it in another way"
        for before, after in zip(self.reports, patched.reports, strict=True):
            if "functions" not in before or "functions" not in after:
                return "its host code cannot be compared"
            if before["lines"] != after["lines"]:
                return "a macro changes its own lines"
            if function := changed_function(before["functions"], after["functions"]):
                return f"the host code of {function} changes"
        return None


def sources_in(journal: Journal) -> dict[str, Source]:
    """Gather the examined sources by name. A project may compile one several times, with other macros."""
    reports: dict[str, dict[str, Report]] = {}
    for report in journal.examined:
        reports.setdefault(report["source"], {})[report["macros"]] = report
    sources = {}
    for name, by_macros in sorted(reports.items()):
        sources[name] = _source(name, [by_macros[macros] for macros in sorted(by_macros)])
    return sources


def _source(name: str, reports: Sequence[Report]) -> Source:
    includes: dict[Include, None] = {}
    kernels: set[str] = set()
    for report in reports:
        includes.update(dict.fromkeys(Include(**fields) for fields in report["includes"]))
        kernels.update(report["kernels"])
    heaviest = max(reports, key=_level)
    return Source(
        name=name,
        file=heaviest["file"],
        includes=list(includes),
        choices=_shared_choices(reports, heaviest),
        reason=heaviest.get("reason", ""),
        uses_python=any(report["python"] for report in reports),
        kernels=frozenset(kernels),
        reports=reports,
    )


def _level(report: Report) -> float:
    return report["choices"][0]["level"] if report.get("choices") else float("inf")


def _shared_choices(reports: Iterable[Report], heaviest: Report) -> list[Choice]:
    """Return the choices of the compile that needs most, with what the others add at each level."""
    others = [choice for report in reports for choice in report.get("choices", ())]
    choices = []
    for choice in heaviest.get("choices", ()):
        headers = list(choice["headers"])
        for other in others:
            if other["level"] == choice["level"]:
                headers += other["headers"]
        choices.append(Choice(choice["level"], tuple(dict.fromkeys(headers)), frozenset(choice["replaced"])))
    return choices
