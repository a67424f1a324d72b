"""Downloading the wheels that requirements files or a pylock.toml would install, and verifying them."""

import contextlib
import re
import sys
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import cast
from urllib.parse import parse_qsl, urldefrag

from packaging.markers import Environment, Marker, default_environment
from packaging.pylock import (
    Package,
    PackageArchive,
    PackageSdist,
    PackageWheel,
    Pylock,
    PylockSelectError,
    PylockValidationError,
)
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, is_normalized_name

from wheelforge.indexes import client, download
from wheelforge.indexes.pure_sdist import PureSdist, read_pure_sdist
from wheelforge.indexes.requirements_file import RequirementsFiles, read_text
from wheelforge.indexes.run_uv import describe_failure, found_no_solution, require_no_refusal, run_uv
from wheelforge.indexes.settings import IndexSettings, local_path, read_index_settings
from wheelforge.indexes.wanted import WantedWheels
from wheelforge.platform import Platform
from wheelforge.support import process, waiting
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.redaction import redact
from wheelforge.support.text import listed

_PARALLEL_DOWNLOADS = 4
_MOST_SDISTS = 4
_CLAUSES = r"(?:,?[<>=!~]=?[\w.*+!]*[\w*])+"
_NEEDS_A_BUILD = re.compile(r"Wheels are required for `([\w.-]+)`")


@dataclass
class LockedWheels:
    wheels: list[Path] = field(default_factory=list)
    unbuilt: dict[str, str] = field(default_factory=dict)
    """The projects that would have to be built, each with the reason."""
    pure: list[PureSdist] = field(default_factory=list)
    """The projects that have only an sdist, in which there is no native code."""


@dataclass(frozen=True)
class _LockedFile:
    file: client.ListedFile
    allowed_hashes: tuple[str, ...]
    """Each as `ALGORITHM:DIGEST`. The file must have one of them."""


def locked_wheels(files: Sequence[Path], wanted: WantedWheels) -> LockedWheels:
    """Download the wheels that requirements files, or one pylock.toml, would install on the machine."""
    if wanted.platform is None and sys.platform == "darwin":
        wanted = replace(wanted, platform=Platform.X86_64)  # macOS has no CUDA.
    source = listed(files)
    requirements = RequirementsFiles(read_index_settings())
    found = LockedWheels()
    if not any(file.suffix == ".toml" for file in files):
        for file in files:
            requirements.read(file)
        lock, found = _resolve(requirements, wanted, source)
        lock_folder = Path("/")  # Where uv ran.
    elif len(files) == 1:
        lock = _read_lock(files[0])
        lock_folder = files[0].parent
    else:
        raise InputError(f"{source}: a pylock.toml is a whole environment. Check it on its own")

    hashes = _stated_hashes(requirements, lock, wanted, source)
    try:
        packages = [_with_hashes(package, hashes.get(package.name)) for package in lock.packages]
        environment = _marker_environment(wanted)
        tags = download.wheel_tags(wanted)
        selected = list(replace(lock, packages=packages).select(environment=environment, tags=tags))
    except PylockSelectError as error:
        raise InputError(f"{source}: {error}. See --platform and --python-version") from None
    wheels = []
    stood_in = {sdist.name for sdist in found.pure}
    for package, chosen in selected:
        if package.name in stood_in:
            continue
        if isinstance(chosen, PackageWheel | PackageArchive | PackageSdist):
            url, fragment = urldefrag(chosen.url or (lock_folder / str(chosen.path)).resolve().as_uri())
            listed_file = client.ListedFile(url, dict(parse_qsl(fragment.lower())))
            locked = _LockedFile(listed_file, hashes.get(package.name) or _hashes_of(chosen))
            if listed_file.name.endswith(".whl"):
                wheels.append(locked)
                continue
            if isinstance(chosen, PackageSdist) and package.version and not package.wheels:
                path = _fetch(locked, requirements.settings)
                if sdist := read_pure_sdist(path, package.name, package.version):
                    found.pure.append(sdist)
                    continue
        found.unbuilt[package.name] = "the lock has only its source"

    found.wheels = _fetch_all(wheels, requirements.settings)
    if not (found.wheels or found.unbuilt or found.pure):
        raise InputError(f"{source}: it requires nothing for {str(wanted) or 'this machine'}")
    return found


def _resolve(
    requirements: RequirementsFiles, wanted: WantedWheels, source: str
) -> tuple[Pylock, LockedWheels]:
    """Return the lock, and the projects without a wheel. Of those, the lock has only the pure ones."""
    unbuilt = {}
    for requirement in requirements.sources:
        if _applies(requirement.marker, wanted):
            unbuilt[requirement.name] = redact(f"{requirement.place} is source code")
    left_out: set[str] = set(filter(is_normalized_name, map(canonicalize_name, unbuilt)))
    pure: dict[str, list[PureSdist]] = defaultdict(list)
    while (done := _compile(requirements, wanted, left_out, chain(*pure.values()))).returncode:
        without_wheel = [name for name in _NEEDS_A_BUILD.findall(done.stderr) if name not in left_out]
        if not without_wheel:
            kind = InputError if found_no_solution(done) else UnavailableError
            raise kind(describe_failure(f"{source}: cannot be resolved", done) + _platform_advice(done))
        for name in dict.fromkeys(without_wheel):
            if sdist := _next_pure_sdist(name, requirements, done.stderr, pure[name]):
                pure[name].append(sdist)
            else:
                left_out.add(name)
                unbuilt[name] = f"it has no wheel for {str(wanted) or 'this machine'}"
    lock = Pylock.from_dict(tomllib.loads(done.stdout))
    require_no_refusal(requirements.settings, [each.name for each in lock.packages if not each.is_direct])
    # uv writes the Python that it resolved for, and that needs no second look.
    chosen = [
        each for package in lock.packages for each in pure[package.name] if each.version == package.version
    ]
    return replace(lock, requires_python=None), LockedWheels(unbuilt=unbuilt, pure=chosen)


def _next_pure_sdist(
    project: str, requirements: RequirementsFiles, complaint: str, tried: Sequence[PureSdist]
) -> PureSdist | None:
    """Read the sdist that would most likely be built: the newest untried one that the requirements allow.

    uv's complaint tells what other packages require of it. None if that sdist is not pure Python.
    """
    if len(tried) >= _MOST_SDISTS:
        return None
    own_lines = (*requirements.lines, *requirements.constraints)
    lines = [line for line in own_lines if canonicalize_name(line.requirement.name) == project]
    allowed = SpecifierSet()
    for line in lines:
        if not line.requirement.marker:
            allowed &= line.requirement.specifier
    for clauses in re.findall(rf"depends?\s+on\s+{re.escape(project)}({_CLAUSES})", complaint):
        with contextlib.suppress(InvalidSpecifier):
            allowed &= SpecifierSet(clauses)

    for offer in client.offers(requirements.settings, project):
        if any(file.name.endswith(".whl") and not file.name.endswith("-any.whl") for file in offer.files):
            return None  # Its wheels for other machines show that it has native code.
        sdists = download.sdists_among(offer.files, project)
        untried = set(allowed.filter(sdists)) - {each.version for each in tried}
        if untried:
            version = max(untried, key=lambda each: (not sdists[each].is_yanked, each))
            hashes = tuple(each.lower() for line in lines for each in line.hashes)
            path = _fetch(_LockedFile(sdists[version], hashes), requirements.settings)
            return read_pure_sdist(path, project, version)
    return None


def _platform_advice(done: process.Finished) -> str:
    """Return a further line for an error, if a package has wheels only for other platforms."""
    if "matching platform tag" not in done.stderr:
        return ""
    return "\n  If the file is for another machine, name that with --platform, as in --platform win_amd64"


def _compile(
    requirements: RequirementsFiles,
    wanted: WantedWheels,
    left_out: Collection[str],
    pure: Iterable[PureSdist],
) -> process.Finished:
    """Resolve with uv, since pip would judge markers by this machine, whatever the platform."""
    options = ["--format=pylock.toml", "--no-build", "--no-header", f"--python={sys.executable}"]
    if wanted.platform:
        options.append(f"--python-platform={wanted.uv_platform}")
    if wanted.python:
        options.append(f"--python-version={wanted.python.number}")
    if requirements.settings.prereleases:
        options.append("--prerelease=allow")
    elif requirements.only_final:
        options.append("--prerelease=disallow")
    for project, is_allowed in requirements.prereleases.items():
        options.append(f"--prerelease-package={project}={'allow' if is_allowed else 'disallow'}")
    with tempfile.TemporaryDirectory() as folder:

        def written(name: str, lines: Iterable[object]) -> str:
            # In files and not on the command line, where others could read a password.
            Path(folder, name).write_text("\n".join(map(str, lines)), encoding="utf-8")
            return str(Path(folder, name))

        lines = written("requirements.txt", (line.requirement for line in requirements.lines))
        constraints = written("constraints.txt", (line.requirement for line in requirements.constraints))
        excludes = written("excludes.txt", sorted(left_out))
        options += [f"--constraints={constraints}", f"--excludes={excludes}"]
        stand_ins = tuple(sdist.write_stand_in(Path(folder)) for sdist in pure)
        settings = requirements.settings
        if stand_ins:
            settings = replace(settings, find_links=(*settings.find_links, Path(folder).as_uri()))
        return run_uv(["pip", "compile", lines, *options], settings, for_build=False)


def _read_lock(path: Path) -> Pylock:
    try:
        return Pylock.from_dict(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, PylockValidationError) as error:
        raise InputError(
            redact(f"{path}: not a pylock.toml ({error}). `uv export -o pylock.toml` writes one")
        ) from None


def _marker_environment(wanted: WantedWheels) -> Environment:
    """Return the values by which the machine's environment markers are evaluated."""
    values = dict(default_environment()) | wanted.platform_markers
    if wanted.python:
        full = f"{wanted.python.number}.0"
        values |= {"python_full_version": full, "implementation_version": full}
        values["python_version"] = wanted.python.number
    return cast(Environment, values)


def _applies(marker: Marker | None, wanted: WantedWheels) -> bool:
    environment = {name: str(value) for name, value in _marker_environment(wanted).items()}
    return marker is None or marker.evaluate(environment)


def _stated_hashes(
    requirements: RequirementsFiles, lock: Pylock, wanted: WantedWheels, source: str
) -> dict[str, tuple[str, ...]]:
    """Return the hashes that the files give, by project. As in pip, one hash makes them a must for all."""
    hashes: dict[str, tuple[str, ...]] = {}
    for line in (*requirements.constraints, *requirements.lines):
        if line.hashes and _applies(line.requirement.marker, wanted):
            hashes[canonicalize_name(line.requirement.name)] = tuple(each.lower() for each in line.hashes)
    lacking = [package.name for package in lock.packages if package.name not in hashes]
    if lacking and (requirements.require_hashes or (hashes and not requirements.no_require_hashes)):
        raise InputError(
            f"{source}: it asks for hashes, but has none for {listed(lacking, 5)}, so pip would refuse it. "
            "Write it with `uv pip compile --generate-hashes`"
        )
    return hashes


def _with_hashes(package: Package, hashes: Sequence[str] | None) -> Package:
    """Drop the package's wheels that the hashes rule out, unless that is all of them."""
    wheels = [wheel for wheel in package.wheels or () if set(_hashes_of(wheel)).intersection(hashes or ())]
    return replace(package, wheels=wheels) if wheels else package


def _hashes_of(file: PackageWheel | PackageArchive | PackageSdist) -> tuple[str, ...]:
    return tuple(f"{algorithm}:{digest}".lower() for algorithm, digest in file.hashes.items())


def _fetch_all(wheels: Sequence[_LockedFile], settings: IndexSettings) -> list[Path]:
    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        downloads = [pool.submit(_fetch, wheel, settings) for wheel in wheels]
        return list(map(waiting.result, downloads))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _fetch(wheel: _LockedFile, settings: IndexSettings) -> Path:
    """Return the wheel's path on this machine, once its hash is verified."""
    allowed = wheel.allowed_hashes
    path = local_path(wheel.file.url)
    if path is None:
        for each in allowed:
            if earlier := download.downloaded(wheel.file.name, each.removeprefix("sha256:")):
                return earlier
        path = download.cached_download(settings, wheel.file)
    if not path.is_file():
        raise InputError(f"{path}: no such wheel")
    actual = client.hashes_of(path, (each.partition(":")[0] for each in allowed))
    if allowed and not any(f"{algorithm}:{digest}" in allowed for algorithm, digest in actual.items()):
        raise InputError(
            f"{wheel.file.name}: its hash is none of those given, such as {allowed[0]}. "
            "The file has changed, or the hashes are for another version or platform"
        )
    return path
