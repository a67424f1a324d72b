"""Fetching a project from git or a package index: from the matrix to a pin, and from a pin to its files."""

import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from wheelforge.indexes import client
from wheelforge.indexes.download import find_sdist
from wheelforge.indexes.settings import read_index_settings
from wheelforge.plan.source import GitSource, PypiSource, SdistSource
from wheelforge.project.sources import lfs, sdist
from wheelforge.project.sources.remote_git import RemoteGit, open_mirror
from wheelforge.project.sources.source_tree import SourceTree, cached_tree, describe_fetched
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.toolchain.lock import GitPin, SdistPin, SourcePin


def fetch_unpinned(origin: GitSource | PypiSource) -> Path:
    """Fetch the project as it is today, and return its root in the cache, which must not be written to."""
    return fetch(origin, find_pin(origin)).root


def find_pin(origin: GitSource | PypiSource | SdistSource) -> SourcePin:
    """Find the commit, or the sdist's hash, that the origin means today."""
    if isinstance(origin, GitSource):
        with open_mirror(origin) as mirror:
            return mirror.pin()
    if isinstance(origin, SdistSource):
        return SdistPin(sdist=str(origin), sha256=file_digest(origin.path))
    settings = read_index_settings()
    file = find_sdist(settings, origin)
    sha256 = file.hashes.get("sha256", "")
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        with tempfile.TemporaryDirectory() as folder:
            client.download(settings, file, Path(folder, "sdist"))
            sha256 = file_digest(Path(folder, "sdist"))
    return SdistPin(sdist=str(origin), sha256=sha256)


def fetch(
    origin: GitSource | PypiSource,
    pin: SourcePin,
    *,
    use_cache: bool = True,
    note: Callable[[str], None] = lambda _: None,
) -> SourceTree:
    """Return the pinned project's tree in the cache. The network is used only for what the cache lacks."""
    if isinstance(origin, GitSource):
        assert isinstance(pin, GitPin)
        return _fetch_git(origin, pin, use_cache, note)
    assert isinstance(pin, SdistPin)
    return _fetch_sdist(origin, pin, use_cache, note)


def require_hash(pin: SdistPin, sha256: str) -> None:
    """Refuse an sdist whose hash is not the pinned one."""
    if sha256 != pin.sha256:
        raise InputError(
            f"the sdist {pin.sdist} has changed: its hash is {sha256}, and the lock pins {pin.sha256}. "
            "If you trust the new file, run `wheelforge lock`"
        )


def _fetch_git(origin: GitSource, pin: GitPin, use_cache: bool, note: Callable[[str], None]) -> SourceTree:
    def fill(root: Path) -> None:
        note(f"fetching {origin} ({pin.commit[:12]})")
        with open_mirror(origin) as mirror:
            mirror.check_out(pin, root)
        _pull_large_files(origin, root)

    name = _repository_name(origin)
    key = f"git-{digest(pin.content, name)[:24]}"
    tree = cached_tree(key, name, fill, use_cache=use_cache, is_checkout=True)
    # git writes a checkout's files in the order of their names, which says nothing of their age.
    return replace(tree, order=dict.fromkeys(tree.order, 0))


def _pull_large_files(origin: GitSource, root: Path) -> None:
    """Replace the Git LFS pointers, also in submodules."""

    def unfetched() -> dict[Path, list[str]]:
        tree = describe_fetched(root, is_checkout=True, use_cache=False)
        return lfs.unfetched(root, tree.lfs_pointers, tree.repository)

    missing = unfetched()
    if not missing:
        return
    if not shutil.which("git-lfs"):
        raise UnavailableError(f"{origin}: {lfs.describe_unfetched(missing, root)}. Install git-lfs")
    for folder in missing:
        RemoteGit(origin).pull_large_files(folder)
    if missing := unfetched():
        raise UnavailableError(
            f"{origin}: {lfs.describe_unfetched(missing, root)}. Check git's setting lfs.fetchinclude"
        )


def _repository_name(origin: GitSource) -> str:
    """Return the last component of the repository's URL.

    It stands for the project's name where only setup.py knows that.
    """
    path = origin.address.rstrip("/").removesuffix(".git").rstrip("/")
    return re.split("[/:]", path)[-1].strip(".") or "project"


def _fetch_sdist(
    origin: PypiSource, pin: SdistPin, use_cache: bool, note: Callable[[str], None]
) -> SourceTree:
    def fill(root: Path) -> None:
        note(f"fetching the sdist of {origin}")
        settings = read_index_settings()
        file = find_sdist(settings, origin)
        with tempfile.TemporaryDirectory() as folder:
            archive = Path(folder, file.name)
            client.download(settings, file, archive)
            require_hash(pin, file_digest(archive))
            sdist.unpack_as(archive, root)

    return cached_tree(f"pypi-{digest(pin.sha256, origin.name)[:24]}", origin.name, fill, use_cache=use_cache)
