"""An earlier JSON report, whose findings do not fail a check of the same or a later version."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from wheelforge.check.names import stable_names
from wheelforge.check.result import FileResult
from wheelforge.support import versioned
from wheelforge.support.errors import InputError
from wheelforge.wheel.name import WheelName, escape

REMARK = "The baseline has this finding, so it does not fail."
# What changes in a library's name from one release to the next: a repair tool's hash, the version after
# `.so`, the Python tag, and the version in the name of the `.data` folder.
_RELEASE_MARKS = re.compile(
    r"[-.][0-9a-f]{8,32}(?=[-.])|(?<=\.so)(?:\.[0-9]+)+$|\.(?:cpython-|cp)[0-9][\w-]*(?=\.)|\.abi3t?(?=\.)"
    r"|^[^/]+\.data/"
)
_COUNTED_CODES = ("too-large", "undecoded")
"""Their headlines hold a size or a count, which no two releases share."""


@dataclass(frozen=True)
class _Known:
    """One finding, in the terms by which it is known again."""

    code: str
    binary: str
    headline: str
    kernels: frozenset[str]
    symbols: frozenset[str]
    places: frozenset[str]
    """Its GPUs and targets."""


@dataclass(frozen=True)
class _Release:
    """One file or distribution."""

    package: str
    version: str
    build: tuple[str, ...] = ()
    """What tells the wheels of one release apart: the local label and the tags."""

    @classmethod
    def of(cls, path: str, name: str | None, version: str | None) -> "_Release":
        file_name = PurePosixPath(path.replace("\\", "/")).name
        try:
            wheel = WheelName.parse(file_name)
        except InputError:
            return cls(escape(name) if name else _RELEASE_MARKS.sub("", file_name), version or "")
        build = (wheel.version.local or "", *sorted(wheel.tags))
        return cls(escape(wheel.distribution), str(wheel.version), build)

    def known(self, fields: dict[str, Any]) -> _Known:
        headline = fields["message"].partition("\n")[0]
        if self.version:
            headline = re.sub(rf"(?<![\w.]){re.escape(self.version)}(?![\w.])", "", headline)
        if fields["code"] in _COUNTED_CODES:
            headline = ""
        return _Known(
            code=fields["code"],
            binary=_RELEASE_MARKS.sub("", fields["binary"] or ""),
            headline=re.sub(r"[-.][0-9a-f]{8,32}(?=\.)|[0-9,]+ (?:more|kernels?)", "", headline),
            kernels=frozenset(map(str, fields["kernels"])),
            symbols=frozenset(map(str, fields.get("symbols", ()))),
            places=frozenset(map(str, (*fields["gpus"], *fields["targets"]))),
        )


class Baseline:
    def __init__(self, path: Path) -> None:
        self._findings: dict[_Release, list[_Known]] = defaultdict(list)
        try:
            data = path.read_bytes()
            versioned.refuse_newer(data, path, key="schema")
            report = json.loads(data)
            if report.get("schema", 1) != 1:
                raise ValueError
            for file in report["files"]:
                release = _Release.of(file["path"], file.get("name"), file.get("version"))
                self._findings[release] += map(release.known, filter(_was_a_fault, file["findings"]))
        except OSError as error:
            raise InputError(f"{path}: the baseline cannot be read: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{path}: not a report of the check. Write one with: wheelforge check FILE --json > {path}"
            ) from None

    def apply(self, result: FileResult) -> FileResult:
        """The result, with each error that the baseline has as a warning."""
        release = _Release.of(result.path, result.name, result.version)
        earlier = self._earlier_findings(release)
        findings = []
        for finding in result.findings:
            if finding.severity == "error" and _is_covered(release.known(vars(finding)), earlier):
                finding = replace(finding, severity="warning", message=f"{finding.message}\n{REMARK}")
            findings.append(finding)
        findings.sort(key=lambda finding: finding.severity != "error")
        return replace(result, findings=tuple(findings))

    def _earlier_findings(self, release: _Release) -> list[_Known]:
        """Those of the same build if the report has it, so that one cell's gap does not excuse another's."""
        same_package = [each for each in self._findings if each.package == release.package]
        same_label = [each for each in same_package if each.build[:1] == release.build[:1]]
        same_build = [each for each in same_label if each.build == release.build]
        found = []
        for each in same_build or same_label or same_package:
            found += self._findings[each]
        return found


def _was_a_fault(fields: dict[str, Any]) -> bool:
    """A warning that has become an error is news, unless it is a stub and only `--strict` is new."""
    was_accepted: bool = fields["message"].endswith(REMARK)
    return was_accepted or fields["severity"] == "error" or fields["code"] == "stub"


def _is_covered(new: _Known, earlier: Iterable[_Known]) -> bool:
    alike = [old for old in earlier if (old.code, old.binary) == (new.code, new.binary)]
    if not new.symbols and not new.kernels and not new.places:
        return any(old.headline == new.headline for old in alike)
    if new.code == "driver-too-old":  # A need for a still newer driver is a new finding.
        alike = [old for old in alike if _last_driver(old) >= _last_driver(new)]
    # Findings are grouped by their kernels, so one GPU's may have moved from one finding to another.
    for place in new.places or {""}:
        there = [old for old in alike if place in (old.places or {""})]
        if not there or not _has_names(new, there):
            return False
    return True


def _last_driver(finding: _Known) -> int:
    return max(map(int, re.findall(r"needs driver ([0-9]+)", finding.headline)), default=0)


def _has_names(new: _Known, earlier: Sequence[_Known]) -> bool:
    kernels: set[str] = set()
    symbols: set[str] = set()
    for old in earlier:
        kernels |= old.kernels
        symbols |= old.symbols
    if not new.symbols <= symbols:
        return False
    if not new.kernels:
        # A target that is missing altogether is worse than one that lacks some kernels.
        return any(not old.kernels for old in earlier)
    if new.kernels <= kernels:
        return True
    names = stable_names(kernels, new.kernels)
    return {names[kernel] for kernel in new.kernels} <= {names[kernel] for kernel in kernels}
