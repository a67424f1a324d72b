"""File name, METADATA, the dist-info folder and RECORD must agree."""

from collections.abc import Iterable, Iterator, Mapping

from packaging.version import InvalidVersion, Version

from wheelforge.check.context import CheckContext
from wheelforge.check.result import Finding
from wheelforge.support.text import listed
from wheelforge.wheel.contents import RecordRow, WheelContents
from wheelforge.wheel.name import escape

_ADVICE = "The wheel was renamed or edited by hand. Build it again, or repack it with `wheel pack`."


def findings(context: CheckContext) -> Iterator[Finding]:
    if (wheel := context.wheel) is None:
        return
    yield from _identity(wheel)
    yield from _record(wheel, context.contents.actual_record)
    if wheel.tags and wheel.tags != wheel.name.tags:
        # Installers go by the file name alone, and many published wheels were retagged by renaming.
        message = (
            f"the file name has the tags {listed(sorted(wheel.name.tags))}, "
            f"but WHEEL has {listed(sorted(wheel.tags))}\nRetag a wheel with `wheel tags`."
        )
        yield Finding("wheel-metadata", message, "warning")


def _error(headline: str, kind: str, subjects: Iterable[str]) -> Finding:
    facts = tuple(f"{kind} {subject}" for subject in subjects)
    return Finding("wheel-metadata", f"{headline}\n{_ADVICE}", facts=facts)


def _identity(wheel: WheelContents) -> Iterator[Finding]:
    name = wheel.name
    folder_name, _, folder_version = wheel.dist_info.removesuffix(".dist-info").rpartition("-")
    for place, source, project, version in (
        ("METADATA", "METADATA", wheel.metadata.get("Name"), wheel.metadata.get("Version")),
        ("the dist-info folder", "dist-info", folder_name, folder_version),
    ):
        if escape(project) != escape(name.distribution) or _version(version) != name.version:
            claim = f"the file name says {name.distribution} {name.version}"
            yield _error(f"{claim}, but {place} says {project} {version}", source, [f"{project} {version}"])
    if len(wheel.dist_infos) > 1:
        yield _error(
            f"it has several dist-info folders: {listed(wheel.dist_infos)}", "folder", wheel.dist_infos
        )
    if f"{wheel.dist_info}/WHEEL" not in wheel.members:
        yield _error("it has no WHEEL file", "no", ["WHEEL"])


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _record(wheel: WheelContents, actual_record: Mapping[str, RecordRow]) -> Iterator[Finding]:
    if wheel.record is None:
        yield _error("it has no RECORD", "no", ["RECORD"])
        return
    unlisted = {f"{wheel.dist_info}/{name}" for name in ("RECORD", "RECORD.jws", "RECORD.p7s")}
    members = set(wheel.members) - unlisted
    recorded = set()
    changed = []
    for row in wheel.record:
        if row.path in unlisted or row.path.endswith("/"):
            continue
        recorded.add(row.path)
        if row.path in actual_record and not _agree(row, actual_record[row.path]):
            changed.append(row.path)
    if gone := sorted(recorded - members):
        yield _error(f"RECORD lists files that are not in the wheel: {listed(gone, 3)}", "gone", gone)
    if added := sorted(members - recorded):
        yield _error(f"files are in the wheel but not in RECORD: {listed(added, 3)}", "unlisted", added)
    if changed:
        yield _error(
            f"files differ from their hash or size in RECORD: {listed(changed, 3)}", "changed", changed
        )


def _agree(row: RecordRow, actual: RecordRow) -> bool:
    return row.hash.rstrip("=") == actual.hash and row.size in ("", actual.size)
