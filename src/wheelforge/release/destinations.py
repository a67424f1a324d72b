"""What GitHub or PyPI would refuse, found before anything is uploaded."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pydantic
from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

from wheelforge.cuda import Gpu
from wheelforge.cuda.gpu import KNOWN_GPUS
from wheelforge.support import http, versioned
from wheelforge.support.digest import file_digest
from wheelforge.support.errors import InputError
from wheelforge.support.redaction import redact
from wheelforge.support.text import format_size, listed
from wheelforge.wheel.build_map import Build, BuildMap, build_map_of
from wheelforge.wheel.contents import open_wheel
from wheelforge.wheel.name import WheelName, project_of
from wheelforge.wheel.sdist import read_sdist

PYPI_INDEX = "https://pypi.org/simple"
PYPI_FILE_LIMIT = 100 * 2**20
_PYPI_OPEN_FOR = timedelta(days=14)
_GITHUB_FILE_LIMIT = 2 * 2**30
_GITHUB_ASSET_LIMIT = 1000

Refusal = tuple[Path | None, str]
"""A wheel or an sdist, or None for the whole release, and the reason."""


class _PublishedFile(pydantic.BaseModel):
    """A file in the simple API's JSON (PEP 691, 700)."""

    filename: str
    hashes: dict[str, str] = {}
    uploaded: pydantic.AwareDatetime | None = pydantic.Field(None, alias="upload-time")


class _ProjectPage(pydantic.BaseModel):
    files: list[_PublishedFile]


def github_refusals(wheels: Sequence[Path], other_files: int) -> Iterator[Refusal]:
    """Report what a GitHub release would refuse, if these files are uploaded with this many others."""
    for wheel in wheels:
        if (size := wheel.stat().st_size) >= _GITHUB_FILE_LIMIT:
            yield (wheel, f"a release asset must be under 2 GiB, and this is {format_size(size)}")
        if unsafe := re.search(r"[^A-Za-z0-9._+-]", wheel.name):
            yield (wheel, f"GitHub renames an asset with {unsafe[0]!r} in its name, which breaks its link")
    # Each wheel's metadata file and the site's list are uploaded too.
    assets = len(wheels) + sum(file.suffix == ".whl" for file in wheels) + other_files + 1
    if assets > _GITHUB_ASSET_LIMIT:
        yield (None, f"a release takes {_GITHUB_ASSET_LIMIT:,} assets, and this has {assets:,}")


def pypi_refusals(wheels: Sequence[Path], index: str, file_limit: int) -> Iterator[Refusal]:
    """Report what PyPI would refuse. `index` is asked which files it has already."""
    published: dict[str, list[_PublishedFile]] = {}
    for wheel in wheels:
        unfit = _unfit_for_pypi if wheel.suffix == ".whl" else _unfit_sdist
        reasons = list(unfit(wheel, file_limit))
        if not reasons:
            project = project_of(wheel.name)
            if project not in published:
                published[project] = _published(index, project)
            reasons = list(_clashes(wheel, published[project]))
        for reason in reasons:
            yield (wheel, reason)


def _unfit_for_pypi(wheel: Path, file_limit: int) -> Iterator[str]:
    name = WheelName.parse(wheel.name)
    if local := name.version.local:
        way_out = "Write `bundle` or `label: name` in the matrix; build from a tag"
        yield f"PyPI takes no local version (+{local}). {way_out}"
    if name.variant:
        yield "PyPI takes no wheel variants. Serve them with `wheelforge index`, or write `bundle` instead"
    linux_tags = [tag for tag in name.platforms if tag.startswith("linux_")]
    if linux_tags:
        yield f"PyPI takes manylinux wheels, not {linux_tags[0]}"
    if (size := wheel.stat().st_size) > file_limit:
        yield _too_large(wheel, size, file_limit)
    from wheelforge.release.pypi_rules import wheel_faults  # Its libraries are slow to import.

    yield from wheel_faults(wheel)


def _unfit_sdist(sdist: Path, file_limit: int) -> Iterator[str]:
    from wheelforge.release.pypi_rules import metadata_faults

    _, version = parse_sdist_filename(sdist.name)
    if version.local:
        yield f"PyPI takes no local version (+{version.local}). Build from a tag, or take the label off"
    if (size := sdist.stat().st_size) > file_limit:
        yield f"it is {format_size(size)}, over PyPI's limit of {format_size(file_limit)}. Leave files out"
    contents = read_sdist(sdist)
    yield from metadata_faults(bytes(contents.metadata), contents.members, contents.top)


def _too_large(wheel: Path, size: int, file_limit: int) -> str:
    headline = f"it is {format_size(size)}, over PyPI's limit of {format_size(file_limit)}"
    raised = "pass --file-limit if PyPI has raised this project's"
    with contextlib.suppress(InputError):  # The check reports a damaged map.
        if advice := _what_to_drop(wheel, size - file_limit):
            return f"{headline}. {advice}\nOr {raised}"
    return f"{headline}. Build fewer targets, compress, or {raised}"


def _what_to_drop(wheel: Path, excess: int) -> str | None:
    """Say which builds to drop from a bundle to save `excess` bytes. Returns None for any other wheel."""
    with open_wheel(wheel) as archive:
        bundle = build_map_of(archive, wheel)
        sizes = {info.filename: info.compress_size for info in archive.infolist()}
    if bundle is None or not bundle.is_bundle or len(bundle.builds) < 2:
        return None

    def saving(dropped: list[Build]) -> int:
        users: Counter[str] = Counter()
        for build in bundle.builds:
            if build not in dropped:
                users.update(build.members)
        return sum(sizes[copy] for copy in bundle.copies if not users[copy])

    # Those that nobody would miss go first, and otherwise the oldest.
    order = sorted(bundle.builds, key=lambda build: len(_losses(build, bundle)))
    choices = [[build] for build in order] + [order[:number] for number in range(2, len(order))]
    enough = next((dropped for dropped in choices if saving(dropped) >= excess), None)
    if enough:
        lines = [f"Drop {listed(build.name for build in enough)} from the matrix, and it fits"]
    else:
        lines = ["One build alone is too large as well: build fewer targets, or compress"]
    for build in order:
        losses = "; ".join(_losses(build, bundle)) or "no GPU or driver"
        lines.append(f"without {build.name}: {format_size(saving([build]))} less, and it loses {losses}")
    return "\n".join(lines)


def _losses(build: Build, bundle: BuildMap) -> list[str]:
    """List the GPUs, drivers or torch releases that only this build serves."""
    others = [other for other in bundle.builds if other is not build]
    is_only = not any(other.can_replace(build) for other in others)
    if build.is_cpu:
        return ["machines without a GPU"] if is_only else []
    if build.torch:
        return [f"torch {build.torch} for CUDA {build.cuda.major}"] if is_only else []
    others = [other for other in others if not other.is_cpu]
    if not others:
        return ["every GPU"]
    losses = []
    oldest = min(other.cuda for other in others)
    if build.cuda.major < oldest.major:
        losses.append(f"drivers before {oldest.sass_driver}")
    gpus = []
    for gpu in KNOWN_GPUS:
        if _is_native(build, gpu) and not any(_is_native(other, gpu) for other in others):
            gpus.append(gpu)
    if gpus:
        losses.append(f"machine code for {listed(gpus, 8)}")
    return losses


def _is_native(build: Build, gpu: Gpu) -> bool:
    return build.code_for(gpu, build.cuda) == "native"


def _published(index: str, project: str) -> list[_PublishedFile]:
    url = f"{index.rstrip('/')}/{project}/"
    data = http.fetch(url, accept="application/vnd.pypi.simple.v1+json")
    if not data:
        return []
    return versioned.parse(_ProjectPage, data, redact(url), "a project's page in JSON").files


def _clashes(wheel: Path, published: Sequence[_PublishedFile]) -> Iterator[str]:
    version = _version_of(wheel.name)
    release = [file for file in published if _version_of(file.filename) == version]
    for file in release:
        is_second_sdist = wheel.suffix != ".whl" and not file.filename.endswith(".whl")
        if file.filename != wheel.name:
            if is_second_sdist:
                yield f"PyPI takes one sdist for a release, and has {file.filename}. Release a new version"
            continue
        if file.hashes.get("sha256") == file_digest(wheel):
            return  # PyPI accepts the same file again, so an upload that broke off can be resumed.
        yield "PyPI already has a file of this name, and never replaces it. Release a new version"
    upload_times = [file.uploaded for file in release if file.uploaded]
    first = min(upload_times, default=None)
    if first and datetime.now(UTC) - first > _PYPI_OPEN_FOR:
        yield (
            f"{version} was released on {first:%Y-%m-%d}, and after {_PYPI_OPEN_FOR.days} days PyPI takes no "
            "new file for a release. Release a new version"
        )


def _version_of(file_name: str) -> Version | None:
    """Return the version of a wheel or an sdist, and None for another file, such as an egg."""
    try:
        if file_name.endswith(".whl"):
            return parse_wheel_filename(file_name)[1]
        return parse_sdist_filename(file_name)[1]
    except (InvalidWheelFilename, InvalidSdistFilename):
        return None
