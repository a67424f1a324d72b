"""The map inside a bundle: its builds, and each one's copies of the files that differ."""

import json
import re
import zipfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wheelforge.cuda import Gpu, Target, Toolkit
from wheelforge.support.errors import InputError
from wheelforge.wheel.contents import open_wheel, read_text_member
from wheelforge.wheel.runtime import choice, formats
from wheelforge.wheel.runtime.formats import LOADER_FILES, PACKAGE_PREFIX
from wheelforge.wheel.split.split_map import SplitMap, parse_target, split_map_from, stand_ins_to_json

_LOADER_MEMBER = re.compile(rf"({PACKAGE_PREFIX}\w+)/[^/]+\.(?:py|json)")
_BUILD_NAME = r"cu[0-9]+(?:-torch[0-9.]+)?"
_COPY = re.compile(rf"(.+)\.{_BUILD_NAME}")


@dataclass(frozen=True)
class Build:
    name: str
    """`cu126` or `cu130-torch2.11`."""
    cuda: Toolkit
    torch: str | None
    """The release that it was built with, such as `2.11.0`."""
    targets: tuple[Target, ...]
    stand_ins: Mapping[Gpu, Target] = field(default_factory=dict)
    libraries: Mapping[str, str] = field(default_factory=dict)
    """NVIDIA's libraries that it links, each with its folder in NVIDIA's wheel."""
    files: Mapping[str, str] = field(default_factory=dict)
    """From a file's path in the cell's own wheel to the member that holds this build's copy."""
    split: SplitMap | None = None
    drivers: Mapping[Target, Toolkit] = field(default_factory=dict)
    """The oldest CUDA that the driver must know, for the targets that need more than their major version."""

    @property
    def extra(self) -> str:
        return f"cu{self.cuda.major}"

    @property
    def placeholders(self) -> set[str]:
        """The paths under which the project looks for a file that has several copies."""
        paths = set(self.files)
        for group in self.split.groups if self.split else ():
            paths = paths.difference(group.files.values()).union(group.files)
        return paths

    def stands_in_for(self, other: "Build") -> bool:
        """Whether it serves the same torch and drivers. The GPUs may differ."""
        if self.torch and other.torch:
            is_same_torch = choice.numbers(self.torch)[:2] == choice.numbers(other.torch)[:2]
            return is_same_torch and self.cuda.major == other.cuda.major
        return self.cuda.major <= other.cuda.major

    def code_for(self, gpu: Gpu, driver: Toolkit) -> str | None:
        """`native`, `jit` or None, as the loader sees it. `driver` is the newest CUDA that it knows."""
        return choice.code_for(self.to_document(), gpu.sm, (driver.major, driver.minor))

    def oldest_driver(self, gpu: Gpu) -> int | None:
        """The first driver with which it runs on this GPU."""
        if self.code_for(gpu, Toolkit(self.cuda.major, 0)) == "native":
            return self.cuda.sass_driver
        for cuda in sorted({self.cuda, *self.drivers.values()}):
            if self.code_for(gpu, cuda):
                return cuda.release.ptx_driver
        return None

    def to_document(self) -> dict[str, object]:
        drivers = {str(target): str(cuda) for target, cuda in self.drivers.items()}
        return {
            "name": self.name,
            "cuda": str(self.cuda),
            "torch": self.torch,
            "targets": list(map(str, self.targets)),
            "stand_ins": stand_ins_to_json(self.stand_ins),
            "libraries": dict(sorted(self.libraries.items())),
            "files": dict(sorted(self.files.items())),
            "split": self.split.to_document() if self.split else None,
            **({"drivers": drivers} if drivers else {}),
        }


@dataclass(frozen=True)
class BundleMap:
    project: str
    builds: tuple[Build, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(build.name for build in self.builds)

    @property
    def copies(self) -> set[str]:
        """The members that only some builds use."""
        return set(self.originals)

    @property
    def originals(self) -> dict[str, str]:
        """From each of `copies` to the path that it had."""
        found = {}
        for build in self.builds:
            found.update({copy: original for original, copy in build.files.items()})
        return found

    @property
    def placeholders(self) -> set[str]:
        found: set[str] = set()
        for build in self.builds:
            found |= build.placeholders
        return found

    def named(self, name: str) -> Build | None:
        return next((build for build in self.builds if build.name == name), None)

    def build_for(self, gpu: Gpu, driver: Toolkit) -> Build | None:
        """What the loader picks without torch. Its own code decides, so the check judges what is loaded."""
        documents = [build.to_document() for build in self.builds]
        fitting = choice.builds_for_gpus(documents, [gpu.sm], (driver.major, driver.minor))
        return self.named(fitting[0]["name"]) if fitting else None

    def to_json(self) -> str:
        document = {
            "version": formats.BUNDLE_VERSION,
            "project": self.project,
            "builds": [build.to_document() for build in self.builds],
        }
        return json.dumps({**document, "checksum": formats.checksum(document)}, indent=2) + "\n"


def read_bundle_map(wheel_path: Path) -> BundleMap | None:
    """None for a wheel that is no bundle. A map that is damaged or names a missing file is an InputError."""
    with open_wheel(wheel_path) as archive:
        return bundle_map_of(archive, wheel_path)


def bundle_map_of(archive: zipfile.ZipFile, path: Path) -> BundleMap | None:
    """`read_bundle_map` for a wheel that `open_wheel` has opened."""
    return bundle_map_among(set(archive.namelist()), lambda member: read_text_member(archive, member), path)


def bundle_map_among(members: Collection[str], read: Callable[[str], bytes], path: Path) -> BundleMap | None:
    """`read_bundle_map` for the files of a wheel or of an installed distribution."""
    package = _bundle_package(members, path)
    if package is None:
        return None
    map_member = f"{package}/{formats.BUNDLE_FILE}"
    place = f"{path}: {map_member}"
    data = read(map_member)
    try:
        bundle_map = _from_json(json.loads(data))
        _refuse_other_files(bundle_map, members, package)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{place}: not a bundle's map ({error!r}). Build the wheel again") from None
    return bundle_map


def _bundle_package(members: Collection[str], path: Path) -> str | None:
    packages = {found[1] for found in map(_LOADER_MEMBER.fullmatch, members) if found}
    split = {package for package in packages if f"{package}/{formats.MAP_FILE}" in members}
    bundles = {package for package in packages if f"{package}/{formats.BUNDLE_FILE}" in members}
    if without_map := packages - split - bundles:
        raise InputError(f"{path}: the loader in {min(without_map)} has lost its map. Build the wheel again")
    if bundles and len(bundles) + len(split) > 1:
        raise InputError(f"{path}: it has several maps, in {', '.join(sorted(packages))}")
    return min(bundles, default=None)


def _refuse_other_files(bundle_map: BundleMap, members: Collection[str], package: str) -> None:
    """The map and the wheel's files must tell of the same builds."""
    shared = {f"{package}/{name}" for name in LOADER_FILES} | bundle_map.placeholders
    if missing := shared.difference(members):
        raise InputError(f"the loader needs {min(missing)!r}, which is not in the wheel")
    originals: set[str] = set()
    for build in bundle_map.builds:
        needed = set(build.files.values())
        for group in build.split.groups if build.split else ():
            needed.update(set(group.files.values()).difference(build.files))
        if missing := needed.difference(members):
            raise InputError(f"the build {build.name} needs {min(missing)!r}, which is not in the wheel")
        originals.update(build.files)
    for member in sorted(set(members) - bundle_map.copies):
        found = _COPY.fullmatch(member)
        if found and found[1] in originals:
            raise InputError(f"{member!r} belongs to a build that the map does not list")


def _from_json(document: Any) -> BundleMap:
    # Validated by hand, because `check` must start without importing pydantic.
    if document["version"] != formats.BUNDLE_VERSION:
        raise InputError(
            f"its format is version {document['version']!r}, and this wheelforge reads "
            f"{formats.BUNDLE_VERSION}. Use a newer wheelforge"
        )
    if document["checksum"] != formats.checksum(document):
        raise InputError("it is damaged: its checksum does not match. Build the wheel again")
    bundle_map = BundleMap(str(document["project"]), tuple(map(_build_from_json, document["builds"])))
    builds = bundle_map.builds
    if not builds or len(set(bundle_map.names)) < len(builds):
        raise InputError("it must list one or more builds, each once")
    if len({build.torch is None for build in builds}) > 1:
        raise InputError("only some of its builds name a torch")
    return bundle_map


def _build_from_json(entry: Any) -> Build:
    build = Build(
        name=entry["name"],
        cuda=Toolkit.parse(entry["cuda"]),
        torch=entry["torch"],
        targets=tuple(map(parse_target, entry["targets"])),
        stand_ins={Gpu.parse(gpu): parse_target(target) for gpu, target in entry["stand_ins"].items()},
        libraries={soname: str(folder) for soname, folder in entry["libraries"].items()},
        files={path: str(copy) for path, copy in entry["files"].items()},
        split=split_map_from(entry["split"]) if entry["split"] else None,
        drivers={parse_target(name): Toolkit.parse(cuda) for name, cuda in entry.get("drivers", {}).items()},
    )
    is_release = build.torch is None or re.fullmatch(r"[0-9]+\.[0-9]+[\w.]*", build.torch)
    is_well_formed = re.fullmatch(_BUILD_NAME, build.name) and is_release and entry["cuda"] == str(build.cuda)
    if not (is_well_formed and build.targets):
        raise InputError(f"the loader cannot read the build {build.name!r}")
    return build
