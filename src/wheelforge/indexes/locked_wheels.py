"""The wheels that requirements files or a pylock.toml would install, fetched and held to their hashes."""

import hashlib
import tomllib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.markers import Marker
from packaging.pylock import (
    Package,
    PackageArchive,
    PackageWheel,
    Pylock,
    PylockSelectError,
    PylockValidationError,
)
from packaging.utils import canonicalize_name, is_normalized_name

from wheelforge.indexes import download, machine
from wheelforge.indexes.indexes import Indexes
from wheelforge.indexes.requirements_file import Requirements, read_text
from wheelforge.indexes.resolve import resolve
from wheelforge.indexes.wanted import WantedWheels
from wheelforge.support import waiting
from wheelforge.support.errors import InputError
from wheelforge.support.redaction import redact
from wheelforge.support.text import listed

_PARALLEL_DOWNLOADS = 4


@dataclass
class LockedWheels:
    wheels: list[Path] = field(default_factory=list)
    unbuilt: dict[str, str] = field(default_factory=dict)
    """The projects that would have to be built, each with the reason."""


@dataclass(frozen=True)
class _Choice:
    url: str
    hashes: tuple[str, ...]
    """The file must have one of them."""

    @property
    def file_name(self) -> str:
        return Path(unquote(urlsplit(self.url).path)).name


def locked_wheels(files: Sequence[Path], wanted: WantedWheels) -> LockedWheels:
    wanted = machine.with_cuda(wanted)
    source = listed(files)
    requirements = Requirements(Indexes.of_pip())
    found = LockedWheels()
    if not any(file.suffix == ".toml" for file in files):
        lock = _resolve_files(files, requirements, wanted, found)
    elif len(files) == 1:
        lock = _read_lock(files[0])
    else:
        raise InputError(f"{source}: a pylock.toml is a whole environment. Check it on its own")

    hashes = _stated_hashes(requirements, lock, wanted, source)
    try:
        packages = [_with_hashes(package, hashes.get(package.name)) for package in lock.packages]
        environment = machine.marker_environment(wanted)
        tags = machine.wheel_tags(wanted)
        selected = list(replace(lock, packages=packages).select(environment=environment, tags=tags))
    except PylockSelectError as error:
        raise InputError(f"{source}: {error}. See --platform and --python-version") from None
    choices = []
    for package, file in selected:
        choice = None
        if isinstance(file, PackageWheel | PackageArchive):
            url = file.url or (files[0].parent / str(file.path)).resolve().as_uri()
            choice = _Choice(url, hashes.get(package.name) or _hashes_of(file))
        if choice and choice.file_name.endswith(".whl"):
            choices.append(choice)
        else:
            found.unbuilt[package.name] = "the lock has only its source"

    pip_lines = requirements.indexes.lines()
    pip_lines += [f"--trusted-host {host}" for host in requirements.indexes.trusted_hosts]
    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        downloads = [pool.submit(_fetch, choice, pip_lines, wanted) for choice in choices]
        found.wheels += map(waiting.result, downloads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if not found.wheels and not found.unbuilt:
        raise InputError(f"{source}: it requires nothing for {str(wanted) or 'this machine'}")
    return found


def _resolve_files(
    files: Sequence[Path], requirements: Requirements, wanted: WantedWheels, found: LockedWheels
) -> Pylock:
    for file in files:
        requirements.read(file)
    for source in requirements.sources:
        if _applies(source.marker, wanted):
            found.unbuilt[source.name] = redact(f"{source.place} is source code")
    names = [canonicalize_name(name) for name in found.unbuilt]
    lock, without_wheel = resolve(
        requirements, wanted, list(filter(is_normalized_name, names)), listed(files)
    )
    for name in without_wheel:
        found.unbuilt[name] = f"it has no wheel for {str(wanted) or 'this machine'}"
    # uv writes the Python that it resolved for, and that needs no second look.
    return replace(lock, requires_python=None)


def _read_lock(path: Path) -> Pylock:
    try:
        return Pylock.from_dict(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, PylockValidationError) as error:
        raise InputError(
            redact(f"{path}: not a pylock.toml ({error}). `uv export -o pylock.toml` writes one")
        ) from None


def _applies(marker: Marker | None, wanted: WantedWheels) -> bool:
    environment = {name: str(value) for name, value in machine.marker_environment(wanted).items()}
    return marker is None or marker.evaluate(environment)


def _stated_hashes(
    requirements: Requirements, lock: Pylock, wanted: WantedWheels, source: str
) -> dict[str, tuple[str, ...]]:
    """By project. As with pip, one hash makes them a must for all."""
    hashes: dict[str, tuple[str, ...]] = {}
    for line in (*requirements.constraints, *requirements.lines):
        if line.hashes and _applies(line.requirement.marker, wanted):
            hashes[canonicalize_name(line.requirement.name)] = tuple(each.lower() for each in line.hashes)
    lacking = [package.name for package in lock.packages if package.name not in hashes]
    if lacking and (hashes or requirements.require_hashes):
        raise InputError(
            f"{source}: it asks for hashes, but has none for {listed(lacking, 5)}, so pip would refuse it. "
            "Write it with `uv pip compile --generate-hashes`"
        )
    return hashes


def _with_hashes(package: Package, hashes: Sequence[str] | None) -> Package:
    """Without the wheels that the hashes rule out, unless that is all of them."""
    wheels = [wheel for wheel in package.wheels or () if set(_hashes_of(wheel)).intersection(hashes or ())]
    return replace(package, wheels=wheels) if wheels else package


def _hashes_of(file: PackageWheel | PackageArchive) -> tuple[str, ...]:
    return tuple(f"{algorithm}:{digest}".lower() for algorithm, digest in file.hashes.items())


def _fetch(choice: _Choice, pip_lines: Sequence[str], wanted: WantedWheels) -> Path:
    if choice.url.startswith("file:"):
        path = Path(url2pathname(urlsplit(choice.url).path))
    elif earlier := _downloaded(choice):
        return earlier
    else:
        path = download.download_url(choice.url, choice.file_name, pip_lines, wanted)
    if not path.is_file():
        raise InputError(f"{path}: no such wheel")
    if choice.hashes and set(choice.hashes).isdisjoint(_actual_hashes(path, choice.hashes)):
        raise InputError(
            f"{choice.file_name}: its hash is none of those given, such as {choice.hashes[0]}. "
            "The file has changed, or the hashes are for another version or platform"
        )
    return path


def _downloaded(choice: _Choice) -> Path | None:
    for each in choice.hashes:
        if each.startswith("sha256:") and (path := download.downloaded(choice.file_name, each[7:])):
            return path
    return None


def _actual_hashes(path: Path, hashes: Iterable[str]) -> list[str]:
    algorithms = {each.partition(":")[0] for each in hashes} & hashlib.algorithms_guaranteed
    found = []
    for algorithm in algorithms - {"shake_128", "shake_256"}:  # These two have no fixed length.
        with path.open("rb") as file:
            found.append(f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}")
    return found
