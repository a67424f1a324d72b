"""Solving and installing conda-forge packages."""

import asyncio
import itertools
import json
import os
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler import exceptions

from wheelforge.cuda import Toolkit
from wheelforge.platform import Platform, build_platform
from wheelforge.support import waiting
from wheelforge.support.digest import digest
from wheelforge.support.errors import UnavailableError
from wheelforge.support.folders import cache_folder
from wheelforge.support.redaction import redact
from wheelforge.support.store import ensure_folder, ensure_programs
from wheelforge.toolchain import mirror
from wheelforge.toolchain.venv import compile_standard_library

T = TypeVar("T")
Pins = Mapping[str, str]
"""Package files and their SHA-256. They have no address, so they hold behind any mirror."""
Report = Callable[[str, int, int], None]
"""A progress callback: what is going on, the steps done, and all steps."""

_DEAD_END = re.compile("no candidates|conflicts with|cannot be installed", re.IGNORECASE)
_FETCH_ERRORS = (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError, OSError)


def split_file(file: str) -> tuple[str, str, str, str]:
    """Return the subdir, name, version and build of `linux-64/cmake-4.1.2-hc85cc9f_0.conda`."""
    subdir, _, base = file.partition("/")
    name, version, build = re.sub(r"\.(conda|tar\.bz2)$", "", base).rsplit("-", 2)
    return subdir, name, version, build


def versions(pins: Pins) -> dict[str, str]:
    """Return the version of each pinned package, by its name."""
    found = {}
    for file in pins:
        _, name, version, _ = split_file(file)
        found[name] = version
    return found


def channel() -> str:
    """Return the URL of conda-forge, or of the mirror that the user names."""
    return rattler.Channel(os.environ.get("WHEELFORGE_CONDA_CHANNEL") or "conda-forge").base_url.rstrip("/")


def solve(specs: Sequence[str], runs_on: Platform) -> dict[str, str]:
    """Pin the newest packages that meet the specs and run with glibc 2.28 on that platform."""
    virtual = []
    for name, version in {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}.items():
        package = rattler.PackageName(name)
        virtual.append(
            rattler.GenericVirtualPackage(package, rattler.Version(version), rattler.BuildString("0"))
        )
    subdirs = [runs_on.conda_subdir, "noarch"]
    try:
        solving = rattler.solve(
            [_package_list(subdirs)],
            specs,
            gateway=rattler.Gateway(cache_folder() / "repodata"),
            platforms=[rattler.Subdir(subdir) for subdir in subdirs],
            virtual_packages=virtual,
        )
        records = _wait(solving)
    except exceptions.SolverError as error:
        raise UnavailableError(
            f"conda-forge has no {' + '.join(specs)} for {runs_on}:\n{_summarise(str(error))}"
        ) from None
    except _FETCH_ERRORS as error:
        raise _unreadable_list(error) from None
    return _pins(sorted(records, key=lambda record: record.file_name))


def offered(specs: Sequence[str], runs_on: Platform) -> dict[str, str]:
    """List every package file that meets one of the specs, the oldest release first."""
    subdirs = [runs_on.conda_subdir, "noarch"]
    try:
        gateway = rattler.Gateway(cache_folder() / "repodata")
        platforms = [rattler.Subdir(subdir) for subdir in subdirs]
        by_subdir = _wait(gateway.query([_package_list(subdirs)], platforms, specs, recursive=False))
    except _FETCH_ERRORS as error:
        raise _unreadable_list(error) from None
    records = itertools.chain.from_iterable(by_subdir)
    return _pins(sorted(records, key=lambda record: (record.version, record.build_number, record.file_name)))


def pin_nearest(specs: Sequence[str], runs_on: Platform, cuda: Toolkit) -> dict[str, str]:
    """Pin each package without its requirements, in its release nearest to this CUDA.

    One that the channel lacks is left out.
    """
    files = offered(specs, runs_on)
    return {file: files[file] for file in nearest_releases(files, cuda)}


def nearest_releases(oldest_first: Iterable[str], cuda: Toolkit) -> list[str]:
    """Choose a file of each package: that for this CUDA, else for the nearest earlier one, else the next."""

    def distance(file: str) -> tuple[bool, int]:
        _, _, version, _ = split_file(file)
        minor = int(version.split(".")[1])
        return minor > cuda.minor, abs(minor - cuda.minor)

    chosen: dict[str, str] = {}
    for file in oldest_first:
        _, name, _, _ = split_file(file)
        if name not in chosen or distance(file) <= distance(chosen[name]):
            chosen[name] = file
    return sorted(chosen.values())


def _package_list(subdirs: Sequence[str]) -> str:
    return mirror.local_copy(channel(), subdirs) if mirror.is_remote(channel()) else channel()


def _unreadable_list(error: Exception) -> UnavailableError:
    return UnavailableError(redact(f"cannot read the package list of {channel()}: {error}"))


def _pins(records: Sequence[rattler.RepoDataRecord]) -> dict[str, str]:
    pins = {}
    for record in records:
        pins[f"{record.subdir}/{record.file_name}"] = (record.sha256 or b"").hex()
    return pins


def install(pins: Pins, what: str, report: Report | None = None) -> Path:
    """Return a prefix that holds exactly these packages. Only what the cache lacks is downloaded.

    `what` is its name in messages.
    """
    tell = report or (lambda *unused: None)

    def fill(prefix: Path) -> None:
        _link(pins, prefix, _Reporter(what, tell))
        compile_standard_library(prefix)

    return ensure_programs(
        digest(sorted(pins.values())),
        fill,
        again=lambda: tell(f"{what} is damaged in the cache: installing it again", 0, 0),
    )


def unlocked_environment(specs: Sequence[str]) -> Path:
    """Install tools that no lock pins, for the build platform. Later calls need no network."""
    folder = ensure_folder(
        cache_folder() / "solutions" / digest(build_platform(), sorted(specs))[:16],
        lambda folder: (folder / "pins.json").write_text(json.dumps(solve(specs, build_platform()))),
    )
    return install(json.loads((folder / "pins.json").read_bytes()), specs[0])


def _link(pins: Pins, prefix: Path, reporter: "_Reporter") -> None:
    """Download the packages that the cache lacks, and link all into the prefix."""
    checked = rattler.ValidationMode.full()
    (cache_folder() / "packages").mkdir(exist_ok=True)
    cache = rattler.PackageCache.new_layered([cache_folder() / "packages"], validation_mode=checked)
    try:
        cached = _wait(cache.index())
        absent = {}
        for file, sha256 in pins.items():
            if mirror.is_remote(channel()) and not cached.contains_record(_record(file, sha256, channel())):
                absent[file] = sha256
        with _download_folder() as name:
            if absent:
                reporter.on_downloads_start()
                mirror.download(channel(), absent, Path(name))
            records = []
            for file, sha256 in pins.items():
                source = Path(name).as_uri() if file in absent else channel()
                records.append(_record(file, sha256, source))
            installing = rattler.install(
                records,
                prefix,
                package_cache=cache,
                # rattler itself fetches a package that it finds damaged in its cache.
                client=rattler.Client.default_client(),
                execute_link_scripts=False,
                show_progress=False,
                reporter=reporter,
            )
            _wait(installing)
    except _FETCH_ERRORS as error:
        raise UnavailableError(redact(f"cannot install {reporter.what} from {channel()}: {error}")) from None


def _download_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder in the cache. /tmp may be too small, and pruning clears up after a kill."""
    downloads = cache_folder() / "downloads"
    downloads.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir=downloads, prefix="wheelforge-part-", ignore_cleanup_errors=True)


def _record(file: str, sha256: str, source: str) -> rattler.RepoDataRecord:
    subdir, name, version, build = split_file(file)
    checksum = bytes.fromhex(sha256)
    record = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=checksum)
    return rattler.RepoDataRecord(record, file.split("/")[1], f"{source}/{file}", source)


def _wait(awaitable: Awaitable[T]) -> T:
    """Run one of rattler's coroutines, in a way that a stop or the time limit can end."""

    async def watch() -> T:
        task = asyncio.ensure_future(awaitable)
        while not task.done():
            await asyncio.wait([task], timeout=waiting.POLL_SECONDS)
            if not task.done():
                waiting.check()
        return task.result()

    return asyncio.run(watch())


def _summarise(explanation: str) -> str:
    """Cut the solver's explanation, which runs to hundreds of lines, down to its first dead ends."""
    lines = [line.strip(" │├└─") for line in explanation.splitlines()]
    dead_ends = list(filter(_DEAD_END.search, lines))
    distinct = list(dict.fromkeys(dead_ends or lines))
    return "\n".join(f"  {line[:160]}" for line in distinct[:4])


class _Reporter:
    """Takes rattler's progress callbacks, and ignores those that it has no method for."""

    def __init__(self, what: str, report: Report) -> None:
        self.what = what
        self._report = report
        self._done = 0
        self._total = 0

    def on_downloads_start(self) -> None:
        self._report(f"downloading {self.what}", 0, 0)

    def on_transaction_start(self, total_operations: int) -> None:
        self._total = total_operations
        self._report(f"installing {self.what}", 0, self._total)

    def on_transaction_operation_complete(self, operation: int) -> None:
        self._done += 1
        self._report(f"installing {self.what}", self._done, self._total)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *unused: 0
