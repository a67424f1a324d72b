"""Adding wheels to the output folder or to the cache of finished wheels, and removing outdated ones."""

import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from wheelforge.support import files
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder
from wheelforge.wheelhouse.catalog import DRAFT_SUFFIX, Catalog
from wheelforge.wheelhouse.folder import BuiltWheel, read_built_wheel
from wheelforge.wheelhouse.manifest import Manifest, manifest_path
from wheelforge.wheelhouse.released import Releases, retired_manifest_path


def finished_folder(key: str) -> Path:
    """Where the cache keeps a finished wheel, so that another output folder can have it too."""
    return cache_folder() / "finished" / key[:32]


def publish(built: BuiltWheel, folder: Path | Catalog, is_current: Callable[[Manifest], bool]) -> BuiltWheel:
    """Put a wheel and its manifest in the folder, each by one rename."""
    catalog = _catalog_of(folder)
    target = catalog.folder / built.wheel.name
    with catalog.changing() as note_change:
        existing = read_built_wheel(manifest_path(target))
        _refuse_to_replace_a_release(target, built.manifest)
        manifest = built.manifest
        if existing and is_current(existing.manifest):
            manifest = _merge_manifests(target, existing.manifest, manifest)
        _write(built.wheel, manifest, target)
        retired_manifest_path(target).unlink(missing_ok=True)
        note_change(target)
    return BuiltWheel(target, manifest)


def withdraw(
    folder: Path | Catalog,
    is_stale: Callable[[BuiltWheel], bool],
    note: Callable[[str], None],
    among: Sequence[Collection[str]] = (),
) -> None:
    """Remove wheels that wheelforge put there, so that none is released in place of a newer one.

    `among` narrows the wheels that are judged, as in `Catalog.wheels`.
    """
    catalog = _catalog_of(folder)
    if not catalog.folder.is_dir():
        return
    with catalog.changing() as note_change:
        releases = Releases()
        for built in filter(is_stale, catalog.wheels(*among)):
            wheel = built.wheel
            if wheel.exists() and releases.listed_hash(wheel):
                manifest_path(wheel).replace(retired_manifest_path(wheel))
                note(f"kept {wheel} as an earlier release, since an index lists it")
            else:
                wheel.unlink(missing_ok=True)
                manifest_path(wheel).unlink()
                note(f"removed {wheel}, which is out of date")
            note_change(wheel)


def _catalog_of(folder: Path | Catalog) -> Catalog:
    return folder if isinstance(folder, Catalog) else Catalog(folder)


def _refuse_to_replace_a_release(target: Path, manifest: Manifest) -> None:
    if target.exists() and Releases().listed_hash(target) not in (None, manifest.sha256):
        raise InputError(
            f"{target} is listed in an index with other content, and lock files may hold its hash: "
            "give the project a new version, or name another folder with -o.\n"
            "  To replace the release, delete that file, build again and run `wheelforge index --force`"
        )


def _merge_manifests(target: Path, existing: Manifest, new: Manifest) -> Manifest:
    """One wheel can serve several cells, as an abi3 wheel does. Its manifest then lists them all."""
    if existing.sha256 == new.sha256:
        cells = existing.cells | new.cells
        of_delivery = new.model_dump(include={"origin", "matrix", "bundle"})
        of_host = new.model_dump(include={"host_inputs", "machine", "unrecorded"})
        return existing.model_copy(update={"cells": cells, **of_delivery, **of_host})
    if existing.settings != new.settings:
        raise InputError(
            f"{target.name} would be the wheel of both {existing.builder} and {new.builder}, "
            "whose settings differ: give them the same settings, or leave one out"
        )
    return new


def _write(wheel: Path, manifest: Manifest, target: Path) -> None:
    if wheel == target:
        _write_manifest(manifest, target)
        return
    with files.replacing(target, suffix=DRAFT_SUFFIX) as draft:
        shutil.copyfile(wheel, draft)
        files.fsync(draft)
        # The manifest goes first, so a wheel is never there without one. Its hash reveals a mismatch.
        _write_manifest(manifest, target)


def _write_manifest(manifest: Manifest, wheel: Path) -> None:
    with files.replacing(manifest_path(wheel), suffix=DRAFT_SUFFIX) as draft:
        draft.write_text(manifest.model_dump_json(indent=1) + "\n", "utf-8")
