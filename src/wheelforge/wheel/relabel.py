"""Giving an unpacked wheel its label, its name and the requirements that its build implies."""

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from wheelforge.support.errors import InputError
from wheelforge.wheel.headers import Headers
from wheelforge.wheel.label import with_label
from wheelforge.wheel.name import escape
from wheelforge.wheel.tree import find_dist_info, name_and_version, read_headers


def relabel(folder: Path, *, local: str = "", name_suffix: str = "", requires: Sequence[str] = ()) -> None:
    """Add a local label, a name suffix and requirements to an unpacked wheel.

    This edits METADATA and renames the folders that carry the name. RECORD is left to `pack`.
    """
    metadata = read_headers(folder, "METADATA")
    name, version = name_and_version(metadata)
    new_name = name if escape(name).endswith(escape(name_suffix)) else name + name_suffix
    requirements = [_rename_self_requirement(line, name, new_name) for line in metadata.all("Requires-Dist")]
    for added in requires:
        requirements = _with_requirement(requirements, parse_requirement(added))
    metadata = metadata.with_values("Name", [new_name])
    metadata = metadata.with_values("Version", [with_label(version, local)])
    if tuple(requirements) != metadata.all("Requires-Dist"):
        metadata = metadata.with_values("Requires-Dist", requirements)
    _write_metadata(folder, metadata, old_name=name)


def remove_label(folder: Path, local: str) -> None:
    """Take the label that `relabel` added off the version."""
    metadata = read_headers(folder, "METADATA")
    name, version = name_and_version(metadata)
    unlabelled = str(version).removesuffix(local).rstrip("+.")
    _write_metadata(folder, metadata.with_values("Version", [unlabelled]), old_name=name)


def _write_metadata(folder: Path, metadata: Headers, old_name: str) -> None:
    new_name, new_version = name_and_version(metadata)
    stem = f"{escape(new_name)}-{new_version}"
    dist_info = find_dist_info(folder)
    (dist_info / "METADATA").write_bytes(bytes(metadata))
    dist_info.rename(folder / f"{stem}.dist-info")
    for data in list(folder.glob("*-*.data")):
        if data.is_dir() and escape(data.name.rpartition("-")[0]) == escape(old_name):
            data.rename(folder / f"{stem}.data")


def parse_requirement(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement as error:
        raise InputError(f"METADATA: {line!r} is not a requirement: {error}") from None


def _rename_self_requirement(line: str, name: str, new_name: str) -> str:
    """Rename a requirement on the project itself, as in `mylib[a,b]; extra == "all"`."""
    if name == new_name:
        return line
    requirement = parse_requirement(line)
    if escape(requirement.name) != escape(name):
        return line
    requirement.name = new_name
    return str(requirement)


def _with_requirement(lines: list[str], added: Requirement) -> list[str]:
    """Merge a requirement into the project's own for that distribution, or else append it."""
    result = []
    is_covered = False
    for line in lines:
        existing = parse_requirement(line)
        same_project = escape(existing.name) == escape(added.name)
        # A requirement with a marker must not narrow one that applies under other conditions.
        if same_project and added.marker in (None, existing.marker):
            _narrow(existing, added)
            result.append(str(existing))
            if existing.marker == added.marker:
                is_covered = True
        else:
            result.append(line)
    if not is_covered:
        result.append(str(added))
    return result


def _narrow(existing: Requirement, added: Requirement) -> None:
    """Make `existing` satisfy `added` too.

    Where the two contradict, `added` wins: the binary works only with what it was built against.
    """
    both = existing.specifier & added.specifier
    if added.url or both.is_unsatisfiable():
        existing.specifier = added.specifier
    else:
        existing.specifier = both
    if added.url:
        existing.url = added.url
    elif existing.specifier:
        existing.url = None  # A requirement has a URL or a specifier, never both.
    existing.extras |= added.extras
