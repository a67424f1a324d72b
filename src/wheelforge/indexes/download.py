"""A requirement's wheel, fetched by pip, so that the user's index, certificates and credentials apply."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelforge.indexes import machine
from wheelforge.indexes.wanted import THIS_MACHINE, WantedWheels
from wheelforge.support import process
from wheelforge.support.digest import file_digest
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.folders import cache_folder
from wheelforge.support.redaction import redact

_WHEEL_NAME = re.compile(r"[\w.+!%-]+\.whl")
_UNREACHABLE = re.compile(r"Could not fetch URL \S+: (?!404 )(.*?)(?: - skipping)?$", re.MULTILINE)
_NOT_FOUND = "No matching distribution found"


def download_wheel(argument: str, wanted: WantedWheels = THIS_MACHINE) -> Path:
    """The wanted wheel, or else the closest other one. Nothing is built or installed."""
    try:
        requirement = Requirement(argument)
    except InvalidRequirement:
        raise InputError(
            redact(f"{argument}: neither a file nor a requirement such as torchvision==0.24.0")
        ) from None
    with _fresh_folder() as folder:
        options = machine.pip_options(wanted)
        done = _pip_download(folder, [*options, f"{requirement.name}{requirement.specifier}"])
        if _NOT_FOUND in done.stderr and (other := _other_wheel(requirement, wanted, done.stdout)):
            done = _pip_download(folder, other)
        return _keep(folder, done, f"{argument} for {wanted}" if str(wanted) else argument)


def download_url(url: str, file_name: str, pip_lines: Sequence[str], wanted: WantedWheels) -> Path:
    """One wheel that a resolver chose. `pip_lines` name the indexes, whose passwords the URL may need."""
    with _fresh_folder() as folder:
        # In a file and not on the command line, where others could read a password.
        listing = Path(folder, "requirements.txt")
        listing.write_text("\n".join([*pip_lines, url]), encoding="utf-8")
        options = machine.pip_options(wanted)
        done = _pip_download(folder, [*options, "--requirement", str(listing)])
        return _keep(folder, done, file_name)


def downloaded(file_name: str, sha256: str) -> Path | None:
    """The wheel, if an earlier run has fetched it."""
    path = _downloads() / sha256[:16] / file_name
    return path if path.is_file() and file_digest(path) == sha256 else None


def _downloads() -> Path:
    return cache_folder() / "downloads"


def _fresh_folder() -> tempfile.TemporaryDirectory[str]:
    """pip would take any file of the right name for the wheel. It has a cache of its own."""
    _downloads().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=_downloads(), prefix="wheelforge-part-")


def _keep(folder: str, done: process.Finished, what: str) -> Path:
    wheel = next(Path(folder).glob("*.whl"), None)
    if done.returncode != 0 or wheel is None:
        raise _failure(what, done)
    destination = _downloads() / file_digest(wheel)[:16]
    destination.mkdir(exist_ok=True)
    return wheel.replace(destination / wheel.name)


def _pip_download(folder: str, arguments: Sequence[str]) -> process.Finished:
    options = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--no-input", "--dest", folder]
    # At this verbosity pip names the wheels that it skipped, and why it could not reach an index.
    command = [sys.executable, "-P", "-m", "pip", "download", "-vv", "--disable-pip-version-check", *options]
    return process.capture([*command, *arguments], env=os.environ)


def _other_wheel(requirement: Requirement, wanted: WantedWheels, log: str) -> list[str] | None:
    """pip's arguments for the newest wheel that it skipped as built for another Python or platform."""
    skipped = []
    for version, tag in _wheels_in_log(log, canonicalize_name(requirement.name)):
        if machine.admits(wanted, tag):
            skipped.append((version, tag))
    versions = {version for version, _ in skipped}
    allowed = set(requirement.specifier.filter(versions))
    choices = []
    for version, tag in skipped:
        if version in allowed:
            choices.append((version, _preference(tag), str(tag)))
    if not choices:
        return None
    version, _, best_tag = max(choices)
    python, abi, platform = best_tag.split("-")
    return [
        f"--implementation={python[:2]}",
        f"--python-version={python[2:]}",
        f"--abi={abi}",
        f"--platform={platform}",
        f"{requirement.name}=={version}",
    ]


def _wheels_in_log(log: str, project: str) -> Iterator[tuple[Version, Tag]]:
    for file in set(_WHEEL_NAME.findall(log)):
        try:
            name, version, _, tags = parse_wheel_filename(unquote(file))
        except InvalidWheelFilename:
            continue
        if name == project:
            for tag in tags:
                yield version, tag


def _preference(tag: Tag) -> tuple[bool, bool, bool, int, str]:
    """Platforms that have CUDA first, then the newest Python."""
    return (
        "linux" in tag.platform,
        "macos" not in tag.platform,
        tag.platform.endswith("x86_64"),
        len(tag.interpreter),  # So that cp310 comes after cp39.
        tag.interpreter,
    )


def _failure(argument: str, done: process.Finished) -> InputError | UnavailableError:
    if unreachable := _UNREACHABLE.search(done.stdout):
        return UnavailableError(redact(f"{argument}: cannot read the package index: {unreachable[1]}"))
    if _NOT_FOUND in done.stderr:
        return InputError(
            redact(f"{argument}: no such file, and pip's package index has no wheel that matches")
        )
    error_line = re.search(r"^ERROR: (?!Exception)(.*)", done.stderr, re.MULTILINE)
    cause = error_line[1] if error_line else done.stderr.strip().rpartition("\n")[2]
    return UnavailableError(redact(f"{argument}: pip could not download it: {cause}"))
