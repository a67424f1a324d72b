"""File times in the staged copy. make and Cython compare them, so their order is the user's own.

The times themselves follow from that order and the build's epoch, so that builds can be repeated.
"""

import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from wheelforge.project.sources.git import Checkout
from wheelforge.support import process

EARLIEST_ZIP_TIME = 315532800
_LONGEST_PAUSE_IN_A_CHECKOUT_NS = 2 * 10**9

_RULE_FILE = re.compile(r"(GNUm|M|m)akefile(\..*)?|.*\.(mk|mak|make|ninja)|SConstruct|[Ss]nakefile|dodo\.py")
_SCRIPT_SUFFIXES = ("", ".py", ".sh", ".bash", ".pl", ".cmake", ".toml", ".cfg", ".build")
_COMPARISON = re.compile(
    rb"mtime|[Nn]ewer[_(]|\bmake_file\b|NEWER_THAN|TIMESTAMP|(?i:add_custom_command)| -(nt|ot|newer) "
    rb"|\b(cp|rsync) .*(-[a-z]*u|--update)|make[\"', ]+-f|\bstat\("
)
_ARCHIVING = re.compile(rb"tarfile|gzip|zipfile|make_archive|\btar ")
_GENERATED = re.compile(rb"(?i)generated (by|from|file|code|with)|auto\S* ?generated|do not (edit|modify)")
_GENERATOR_INPUTS = (".pyx", ".i", ".y", ".l", ".proto")
_HEAD_SIZE = 1024
_MAX_BYTES_SEARCHED = 4 * 2**20


@dataclass(frozen=True)
class TimeUse:
    """What a project's files show of how its build uses their times."""

    compares: bool
    """It may hold output that the build makes again only when that is older than its source."""
    embeds: bool
    """It may write a file's time into the wheel."""


def without_checkout_noise(times: Mapping[str, int], checkout: Checkout) -> dict[str, int]:
    """Return one time for all files that git wrote in one go, so that they count as equally old.

    git writes them in the order of their names, and where the clock ticks in between is chance.
    """
    merged: dict[str, int] = {}
    written = sorted((times[name], os.fsencode(name), name) for name in checkout.files if name in times)
    if not written:
        return merged
    start, _, _ = written[0]
    previous_time = start
    previous_name = b""
    is_first_checkout = True
    for modified, encoded, name in written:
        if encoded < previous_name or modified - previous_time > _LONGEST_PAUSE_IN_A_CHECKOUT_NS:
            start = modified
            is_first_checkout = False
        # A clone moves HEAD before it writes the files, and later checkouts afterwards.
        end_of_checkout = checkout.index_written if is_first_checkout else checkout.head_moved
        if modified > end_of_checkout:
            break
        merged[name] = start
        previous_time = modified
        previous_name = encoded
    return merged


def ranks(times: Mapping[str, int]) -> dict[str, int]:
    """Rank the files by age: 0 for the oldest, 1 for the next, and so on."""
    distinct_times = sorted(set(times.values()))
    rank_of = {modified: rank for rank, modified in enumerate(distinct_times)}
    return {name: rank_of[modified] for name, modified in times.items()}


def set_times(project: Path, order: Mapping[str, int], epoch: int) -> None:
    """Set the times of files and folders by their ranks, the newest at the epoch.

    Ranks are one second apart, since the tar that fills a container keeps only whole seconds.
    """
    # All must be in the past, or what the build writes would look older than its source.
    newest = epoch if epoch <= time.time() else 0
    oldest = max(newest - max(order.values(), default=0), EARLIEST_ZIP_TIME)
    with_folders = dict(order)
    for name, rank in order.items():
        # A folder is as new as its newest file.
        folder = name
        while folder := folder.rpartition("/")[0]:
            with_folders[folder] = max(with_folders.get(folder, 0), rank)
    for name, rank in with_folders.items():
        os.utime(project / name, (oldest + rank, oldest + rank))


def find_time_use(project: Path, names: Iterable[str]) -> TimeUse:
    """Search the project's files for signs that its build uses their times.

    It errs towards `compares`, which costs no more than a build from the compiler cache.
    """
    paths = [PurePath(name) for name in names]
    generator_stems = {path.stem for path in paths if path.suffix in _GENERATOR_INPUTS}
    embeds = False
    for path in paths:
        process.raise_if_stopping()
        if path.parts[0] in ("doc", "docs"):
            continue
        with (project / path).open("rb") as file:
            text = file.read(_MAX_BYTES_SEARCHED)
        is_script = path.suffix in _SCRIPT_SUFFIXES or path.name == "CMakeLists.txt"
        is_output = path.suffix in (".c", ".cpp", ".cc", ".cxx") and path.stem in generator_stems
        if is_output or _RULE_FILE.fullmatch(path.name) or _GENERATED.search(text, 0, _HEAD_SIZE):
            return TimeUse(compares=True, embeds=embeds)
        if is_script and _COMPARISON.search(text.replace(b"__TIMESTAMP__", b"")):
            return TimeUse(compares=True, embeds=embeds)
        if b"__TIMESTAMP__" in text or (is_script and _ARCHIVING.search(text)):
            embeds = True
    return TimeUse(compares=False, embeds=embeds)
