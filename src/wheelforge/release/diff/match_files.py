"""Comparing two releases: which new file replaces which old one, and what each pair loses."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelforge.release.diff.compare import Accepted, Diff, diff_files
from wheelforge.wheel.name import WheelName, escape, local_label_of


@dataclass(frozen=True)
class ReleaseDiff:
    """The comparison of each file of an old release with those that replace it."""

    files: Sequence[Diff]
    dropped: Sequence[Path]
    """The old files that nothing replaces."""

    @property
    def ok(self) -> bool:
        return not self.dropped and all(diff.ok for diff in self.files)


def diff_releases(old_files: Sequence[Path], new_files: Sequence[Path], accepted: Accepted) -> ReleaseDiff:
    """Compare each old file with each new one that replaces it."""
    diffs = []
    dropped = []
    for old, replacements in match_files(old_files, new_files).items():
        if not replacements:
            dropped.append(old)
        diffs += [diff_files(old, new, accepted) for new in replacements]
    return ReleaseDiff(diffs, dropped)


def match_files(old_files: Sequence[Path], new_files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Map each old file to the new ones that replace it. Two single files are paired whatever their names."""
    if len(old_files) == 1 and len(new_files) == 1:
        return {old_files[0]: [new_files[0]]}
    return {old: _successors(old, new_files) for old in old_files}


def _successors(old: Path, new_files: Sequence[Path]) -> list[Path]:
    """Pick one wheel of the same platform for each label, preferring the old one's label and Python."""
    if old.suffix != ".whl":
        return [path for path in new_files if path.name == old.name]
    wheels = [path for path in new_files if path.suffix == ".whl"]
    candidates = _with_same(_platform, old, wheels)
    for preference in (_label, _python):
        candidates = _with_same(preference, old, candidates) or candidates
    one_per_label = {_label(path): path for path in candidates}
    return list(one_per_label.values())


def _with_same(key: Callable[[Path], object], old: Path, wheels: list[Path]) -> list[Path]:
    return [wheel for wheel in wheels if key(wheel) == key(old)]


def _platform(wheel: Path) -> str:
    """Return a wheel's platform without the glibc version: `linux_x86_64` for any manylinux tag of it."""
    tag = WheelName.parse(wheel.name).platforms[0]
    return re.sub(r"^(many)?linux(_[0-9]+_[0-9]+|[0-9]*)", "linux", tag)


def _label(wheel: Path) -> tuple[str, str, str | None]:
    name = WheelName.parse(wheel.name)
    return escape(name.distribution), local_label_of(name), name.variant


def _python(wheel: Path) -> tuple[str, ...]:
    return WheelName.parse(wheel.name).abis
