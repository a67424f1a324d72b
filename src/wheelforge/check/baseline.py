"""Baselines: the errors of an earlier JSON report do not fail a check of the same or a later version.

A finding is recognised by its fields, and never by its message.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from wheelforge.check.baseline_migration import migrated
from wheelforge.check.coverage.loading import union
from wheelforge.check.names import stable_names
from wheelforge.check.result import FileResult
from wheelforge.support import versioned
from wheelforge.support.errors import InputError
from wheelforge.wheel.name import WheelName, escape

_REMARK = "The baseline has this finding, so it does not fail."
# What changes in a library's name from one release to the next: a repair tool's hash, the version after
# `.so`, the Python tag, and the version in the name of the `.data` folder.
_RELEASE_MARKS = re.compile(
    r"[-.][0-9a-f]{8,32}(?=[-.])|(?<=\.so)(?:\.[0-9]+)+$|\.(?:cpython-|cp)[0-9][\w-]*(?=\.)|\.abi3t?(?=\.)"
    r"|^[^/]+\.data/"
)
_REPAIR_HASH = re.compile(r"[-.][0-9a-f]{8,32}(?=\.)")


@dataclass(frozen=True)
class _Fingerprint:
    """The fields by which a finding is recognised in another release."""

    code: str
    binary: str
    facts: frozenset[str]
    omitted_facts: int
    """How many more facts it had than the report names."""
    driver: int
    builds: frozenset[str]
    """Empty if all builds have it, or the file is no bundle."""
    kernels: frozenset[str]
    symbols: frozenset[str]
    places: frozenset[str]
    """Its GPUs and targets."""


@dataclass(frozen=True)
class _CheckedFile:
    """Which file or distribution a report speaks of."""

    package: str
    version: str
    label: str | None = None
    """The local label of a wheel. None for anything else."""
    tags: frozenset[str] = frozenset()

    @classmethod
    def of(cls, path: str, name: str | None, version: str | None) -> "_CheckedFile":
        file_name = PurePosixPath(path.replace("\\", "/")).name
        try:
            wheel = WheelName.parse(file_name)
        except InputError:
            return cls(escape(name) if name else _RELEASE_MARKS.sub("", file_name), version or "")
        label = wheel.version.local or ""
        return cls(escape(wheel.distribution), str(wheel.version), label, frozenset(wheel.tags))

    def fingerprint(self, fields: Mapping[str, Any]) -> _Fingerprint:
        """Reduce a finding of this file, given as in the JSON report, to what outlives a release."""
        facts = [_REPAIR_HASH.sub("", fact) for fact in fields["facts"]]
        if fields["code"] == "wheel-metadata" and self.version:
            own_version = re.compile(rf"(?<![\w.]){re.escape(self.version)}(?![\w.])")
            facts = [own_version.sub("", fact) for fact in facts]
        return _Fingerprint(
            code=fields["code"],
            binary=_RELEASE_MARKS.sub("", fields["binary"] or ""),
            facts=frozenset(facts),
            omitted_facts=int(fields.get("omitted_facts", 0)),
            driver=int(fields["driver"] or 0),
            builds=frozenset(fields["builds"]),
            kernels=frozenset(map(str, fields["kernels"])),
            symbols=frozenset(map(str, fields["symbols"])),
            places=frozenset(map(str, (*fields["gpus"], *fields["targets"]))),
        )


class Baseline:
    """The errors that a report of `wheelforge check --json` has, by file."""

    def __init__(self, path: Path) -> None:
        self._findings: dict[_CheckedFile, list[_Fingerprint]] = defaultdict(list)
        try:
            data = path.read_bytes()
            versioned.refuse_newer(data, path, key="schema")
            report = json.loads(data)
            if report.get("schema", 1) != 1:
                raise ValueError
            for file in report["files"]:
                checked = _CheckedFile.of(file["path"], file.get("name"), file.get("version"))
                findings = [migrated(finding, file) for finding in file["findings"]]
                self._findings[checked] += map(checked.fingerprint, filter(_counts_as_error, findings))
        except OSError as error:
            raise InputError(f"{path}: the baseline cannot be read: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise InputError(
                f"{path}: not a report of the check. Write one with: wheelforge check FILE --json > {path}"
            ) from None

    def apply(self, result: FileResult) -> FileResult:
        """Return the result with each error that the baseline has turned into a warning."""
        checked = _CheckedFile.of(result.path, result.name, result.version)
        earlier = self._earlier_findings(checked)
        findings = []
        for finding in result.findings:
            fields = {**vars(finding), "builds": finding.builds or result.builds}
            if finding.severity == "error" and _is_covered(checked.fingerprint(fields), earlier):
                message = f"{finding.message}\n{_REMARK}"
                finding = replace(finding, severity="warning", message=message, accepted=True)
            findings.append(finding)
        findings.sort(key=lambda finding: finding.severity != "error")
        return replace(result, findings=tuple(findings))

    def _earlier_findings(self, checked: _CheckedFile) -> list[_Fingerprint]:
        """Return those of the most similar files, so that one cell's gap does not excuse another's."""
        same_package = [each for each in self._findings if each.package == checked.package]
        same_label = [each for each in same_package if each.label == checked.label]
        same_tags = [each for each in same_label if each.tags == checked.tags]
        found = []
        for each in same_tags or same_label or same_package:
            found += self._findings[each]
        return found


def _counts_as_error(fields: Mapping[str, Any]) -> bool:
    """Whether a stored finding can excuse an error. Of the warnings, only a stub can: `--strict` is new."""
    return fields["accepted"] is True or fields["severity"] == "error" or fields["code"] == "stub"


def _is_covered(new: _Fingerprint, earlier: Iterable[_Fingerprint]) -> bool:
    """Whether the baseline has this fault on each of its GPUs and targets, for each of its names."""
    alike = [old for old in earlier if _is_same_fault(new, old)]
    # Findings are grouped by their kernels, so one GPU's may have moved from one finding to another.
    for place in new.places or {""}:
        there = [old for old in alike if place in (old.places or {""})]
        if not there or not _has_names(new, there):
            return False
    return True


def _is_same_fault(new: _Fingerprint, old: _Fingerprint) -> bool:
    """Whether the new finding is of the old one's kind, with no new fact or build and no newer driver."""
    # Facts that the report leaves out can only be the rest of a list which both findings start on.
    omitted = 0 if new.facts.isdisjoint(old.facts) else old.omitted_facts
    return (
        (new.code, new.binary) == (old.code, old.binary)
        and len(new.facts - old.facts) <= omitted
        and new.driver <= old.driver
        and (not old.builds or new.builds <= old.builds)
    )


def _has_names(new: _Fingerprint, earlier: Sequence[_Fingerprint]) -> bool:
    """Whether the earlier findings together name each of the new one's kernels and symbols."""
    kernels = union(old.kernels for old in earlier)
    symbols = union(old.symbols for old in earlier)
    if not new.symbols <= symbols:
        return False
    if not new.kernels:
        # A target that is missing altogether is worse than one that lacks some kernels.
        return any(not old.kernels for old in earlier)
    if new.kernels <= kernels:
        return True
    names = stable_names(kernels, new.kernels)
    return {names[kernel] for kernel in new.kernels} <= {names[kernel] for kernel in kernels}
