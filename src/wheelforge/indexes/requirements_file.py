"""Reading pip's requirements format. What only a build could tell is set aside, so that nothing is run."""

import argparse
import json
import os
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelforge.indexes.settings import (
    BEST_MATCH,
    IndexSettings,
    PackageIndex,
    host_and_port,
    location_url,
    usable_find_links,
)
from wheelforge.support.errors import InputError
from wheelforge.support.redaction import redact

_COMMENT = re.compile(r"(^|\s+)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_OPTIONS_START = re.compile(r"(?:^|\s)(?=--?[a-zA-Z])")
_URL = re.compile(r"[a-z][a-z0-9+]+:")
_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_EGG_NAME = re.compile(r"[#&]egg=([\w.-]+)")
# They steer builds, or say what is so here anyway.
_IGNORED_OPTIONS = (
    "--no-binary",
    "--only-binary",
    "--use-feature",
    "--config-settings",
    "-C",
    "--global-option",
)


@dataclass(frozen=True)
class RequirementLine:
    """A requirement that a wheel can meet."""

    requirement: Requirement
    hashes: tuple[str, ...] = ()
    """Such as `sha256:…`."""


@dataclass(frozen=True)
class SourceRequirement:
    """A requirement that would have to be built: a folder, a repository or an sdist."""

    name: str
    """Its project's if the line gives that, or else the place."""
    place: str
    marker: Marker | None = None


@dataclass
class RequirementsFiles:
    """What one or more requirements files say."""

    settings: IndexSettings
    """The user's, with the files' index options on top."""
    lines: list[RequirementLine] = field(default_factory=list)
    constraints: list[RequirementLine] = field(default_factory=list)
    sources: list[SourceRequirement] = field(default_factory=list)
    require_hashes: bool = False
    no_require_hashes: bool = False
    """Whether a hash on one line leaves the other lines free to have none."""
    only_final: bool = False
    """Whether pre-releases are forbidden, but for those that `prereleases` allows."""
    prereleases: dict[str, bool] = field(default_factory=dict)
    """The projects that are named with `--all-releases` (True) or `--only-final` (False)."""

    def read(self, path: Path, *, as_constraints: bool = False, within: tuple[Path, ...] = ()) -> None:
        """Add a file and those that it includes. `within` are the files that include it."""
        if path.resolve() in within:
            raise InputError(f"{path}: it includes itself")
        for number, line in _logical_lines(read_text(path)):
            try:
                includes = self._read_line(line, path.parent, as_constraints)
            except InputError as error:
                raise InputError(redact(f"{path}:{number}: {error}")) from None
            for name, constrains in includes:
                self.read(path.parent / name, as_constraints=constrains, within=(*within, path.resolve()))

    def _read_line(self, line: str, folder: Path, as_constraints: bool) -> list[tuple[str, bool]]:
        """Add a line. Return the files that it includes, and whether each holds constraints."""
        text, *rest = _OPTIONS_START.split(line, maxsplit=1)
        options = _parse_options("".join(rest))
        if options.editable:
            self.sources.append(_source(options.editable))
        if text.strip():
            found = _requirement(text.strip())
            if isinstance(found, SourceRequirement):
                self.sources.append(found)
            else:
                (self.constraints if as_constraints else self.lines).append(
                    RequirementLine(found, tuple(options.hash))
                )
        self.require_hashes |= options.require_hashes
        self.no_require_hashes |= options.no_require_hashes
        if self.require_hashes and self.no_require_hashes:
            raise InputError("--require-hashes and --no-require-hashes exclude each other")
        self.settings = _with_options(self.settings, options, folder)
        for projects in options.all_releases:
            self._control_releases(projects, allow=True)
        for projects in options.only_final:
            self._control_releases(projects, allow=False)
        includes = [(name, False) for name in options.requirement]  # As in pip, also among constraints.
        includes += [(name, True) for name in options.constraint]
        for name, _ in includes:
            if _URL.match(name):
                raise InputError(f"{name} is a URL. Download it, and name the file")
        return includes

    def _control_releases(self, projects: str, *, allow: bool) -> None:
        """Allow or forbid the pre-releases of some projects. `:none:` takes back what the option said."""
        for name in projects.split(","):
            if name == ":all:":
                self.prereleases.clear()
                self.settings = replace(self.settings, prereleases=allow)
                self.only_final = not allow
            elif name == ":none:":
                self.prereleases = {key: value for key, value in self.prereleases.items() if value != allow}
                self.settings = replace(self.settings, prereleases=self.settings.prereleases and not allow)
                self.only_final &= allow
            elif name:
                self.prereleases[canonicalize_name(name)] = allow


def _with_options(settings: IndexSettings, options: argparse.Namespace, folder: Path) -> IndexSettings:
    """Apply the index options of one line of a file in that folder, as pip would."""
    if options.index_url:
        # It replaces all indexes so far.
        settings = replace(
            settings, default_index=PackageIndex(location_url(options.index_url)), extra_indexes=()
        )
    if options.extra_index_url:
        added = [PackageIndex(location_url(url)) for url in options.extra_index_url]
        # Such a file counts on pip's strategy: PyTorch's index, for one, has old copies of common packages.
        settings = replace(settings, extra_indexes=(*settings.extra_indexes, *added), strategy=BEST_MATCH)
    trusted_hosts = (*settings.transport.trusted_hosts, *map(host_and_port, options.trusted_host))
    return replace(
        settings,
        no_index=settings.no_index or options.no_index,
        find_links=(*settings.find_links, *usable_find_links(options.find_links, folder)),
        transport=replace(settings.transport, trusted_hosts=trusted_hosts),
        prereleases=settings.prereleases or options.pre,
    )


def read_text(path: Path) -> str:
    """Read a requirements or lock file, in UTF-8 or UTF-16."""
    try:
        data = path.read_bytes()
        # PowerShell's `pip freeze >` writes UTF-16. JSON tells that from UTF-8 by the same rules.
        return data.decode(json.detect_encoding(data), errors="replace")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _logical_lines(text: str) -> list[tuple[int, str]]:
    """Return the numbered lines: continuations joined, comments removed, and `${NAME}` filled in."""
    lines = []
    start = 0
    joined = ""
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        start = start or number
        if line.endswith("\\") and not line.lstrip().startswith("#"):
            joined += line.removesuffix("\\")
            continue
        whole = _COMMENT.sub("", joined + _COMMENT.sub("", line)).strip()
        if whole:
            lines.append((start, _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[0], whole)))
        start = 0
        joined = ""
    return lines


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _parse_options(text: str) -> argparse.Namespace:
    try:
        return _OPTIONS.parse_args(shlex.split(text, posix=os.name != "nt"))
    except ValueError as error:
        raise InputError(str(error)) from None


def _option_parser() -> _Parser:
    parser = _Parser(add_help=False)
    parser.add_argument("-e", "--editable")
    parser.add_argument("-i", "--index-url", "--pypi-url")
    for names in ("-r --requirement", "-c --constraint", "-f --find-links"):
        parser.add_argument(*names.split(), action="append", default=[])
    for name in ("--extra-index-url", "--trusted-host", "--hash", "--all-releases", "--only-final"):
        parser.add_argument(name, action="append", default=[])
    for name in ("--no-index", "--pre", "--require-hashes", "--no-require-hashes", "--prefer-binary"):
        parser.add_argument(name, action="store_true")
    parser.add_argument(*_IGNORED_OPTIONS, dest="ignored")
    return parser


_OPTIONS = _option_parser()


def _requirement(text: str) -> Requirement | SourceRequirement:
    place, _, marker = text.partition("; " if _URL.match(text) else ";")
    place = place.strip()
    is_path = place.startswith(".") or "/" in place or os.sep in place or place.endswith(_ARCHIVES)
    is_named = re.match(r"[\w.-]+\s*(\[.*\])?\s*@", place)
    try:
        if is_path and not is_named:
            return _unnamed(place, Marker(marker) if marker else None)
        requirement = Requirement(text)
    except (InvalidRequirement, InvalidMarker) as error:
        raise InputError(f"{text!r} is not a requirement: {str(error).splitlines()[0]}") from None
    if requirement.url and not _is_wheel(requirement.url):
        return SourceRequirement(requirement.name, requirement.url, requirement.marker)
    if requirement.url:
        requirement.url = _as_url(requirement.url)
    return requirement


def _unnamed(text: str, marker: Marker | None) -> Requirement | SourceRequirement:
    """Parse a requirement that is only a path or a URL."""
    place, bracket, extras = text.partition(".whl[")
    place += ".whl" if bracket else ""
    if not _is_wheel(place):
        return _source(text, marker)
    name = Path(unquote(urlsplit(place).path)).name.partition("-")[0]
    requirement = Requirement(f"{name}[{extras or ']'} @ {_as_url(place)}")
    requirement.marker = marker
    return requirement


def _source(place: str, marker: Marker | None = None) -> SourceRequirement:
    named = _EGG_NAME.search(place)
    return SourceRequirement(named[1] if named else redact(place), place, marker)


def _is_wheel(place: str) -> bool:
    return urlsplit(place).path.endswith(".whl")


def _as_url(place: str) -> str:
    """Turn a path into a URL. As in pip, it starts at the working directory."""
    return place if _URL.match(place) else Path(place).absolute().as_uri()
