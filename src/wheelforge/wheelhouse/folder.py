"""Listing the wheels in a folder, each with the manifest beside it."""

import os
from dataclasses import dataclass
from pathlib import Path

from wheelforge.support.digest import file_digest
from wheelforge.support.errors import InputError
from wheelforge.support.versioned import NewerFormatError
from wheelforge.wheelhouse.manifest import SUFFIX, Manifest, manifest_path, read_manifest
from wheelforge.wheelhouse.released import Releases, retired_manifest_path


@dataclass(frozen=True)
class BuiltWheel:
    """A manifest, and where its wheel should be. The wheel is not read until `is_intact` is called."""

    wheel: Path
    manifest: Manifest

    def is_intact(self) -> bool:
        return self.wheel.is_file() and file_digest(self.wheel) == self.manifest.sha256


@dataclass(frozen=True)
class FoundWheel:
    """A wheel file that has been compared with its manifest."""

    path: Path
    manifest: Manifest | None
    fault: str | None = None
    """Why the manifest does not match this file."""

    def valid_manifest(self) -> Manifest:
        if self.manifest is None or self.fault:
            raise InputError(f"{self.path}: {self.fault}")
        return self.manifest


def built_wheels_in(folder: Path) -> list[BuiltWheel]:
    """What builds left directly in the folder."""
    return list(filter(None, map(read_built_wheel, sorted(folder.glob(f"*.whl{SUFFIX}")))))


def read_built_wheel(manifest_file: Path) -> BuiltWheel | None:
    """None for a missing or damaged manifest, so its cell is built again. A newer format is an error."""
    try:
        return BuiltWheel(_wheel_beside(manifest_file), read_manifest(manifest_file))
    except NewerFormatError:
        raise
    except (InputError, FileNotFoundError):
        return None


def find_wheels(folder: Path) -> list[FoundWheel]:
    """Every wheel under the folder, whoever put it there, except earlier releases that an index lists."""
    found = []
    releases = Releases()
    for wheel in files_under(folder, ".whl"):
        if not _is_earlier_release(wheel, releases):
            found.append(_compare_with_manifest(wheel))
    return found


def missing_wheels(folder: Path) -> list[Path]:
    """The wheels under the folder of which only the manifest is left."""
    missing = []
    for manifest_file in files_under(folder, SUFFIX):
        wheel = _wheel_beside(manifest_file)
        if wheel.suffix == ".whl" and not wheel.exists():
            missing.append(wheel)
    return missing


def files_under(folder: Path, suffix: str) -> list[Path]:
    """At any depth, since CI artifacts often arrive each in a folder. An unreadable folder is an error."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Name a folder of wheels") from error

    found = []
    for parent, _, names in os.walk(folder, onerror=refuse, followlinks=True):
        for name in names:
            if name.lower().endswith(suffix):
                found.append(Path(parent, name))
    return sorted(found)


def _wheel_beside(manifest_file: Path) -> Path:
    return manifest_file.with_name(manifest_file.name[: -len(SUFFIX)])


def _is_earlier_release(wheel: Path, releases: Releases) -> bool:
    """Whether a build kept it because an index lists it, and it is still listed and unaltered."""
    if manifest_path(wheel).exists() or not retired_manifest_path(wheel).exists():
        return False
    return releases.listed_hash(wheel) == file_digest(wheel)


def _compare_with_manifest(wheel: Path) -> FoundWheel:
    manifest_file = manifest_path(wheel)
    if not manifest_file.exists():
        fault = f"{manifest_file.name} is not beside it. `wheelforge build` writes both"
        return FoundWheel(wheel, None, fault)
    try:
        manifest = read_manifest(manifest_file)
    except InputError as error:
        return FoundWheel(wheel, None, str(error))
    if manifest.wheel != wheel.name:
        return FoundWheel(wheel, manifest, f"it was built as {manifest.wheel}. Restore that name")
    if not BuiltWheel(wheel, manifest).is_intact():
        fault = "its SHA-256 is not the one in its manifest. Fetch or build it again"
        return FoundWheel(wheel, manifest, fault)
    return FoundWheel(wheel, manifest)
