"""Source trees in the cache. Manifests name them by their pins, so one that was edited there is made anew."""

import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path

from wheelforge.project.sources import git, lfs
from wheelforge.project.sources.listing import Listing
from wheelforge.project.sources.source_tree import SourceTree, describe
from wheelforge.support.errors import UnavailableError
from wheelforge.support.folders import cache_folder
from wheelforge.support.locks import file_lock
from wheelforge.support.store import ensure_folder


def cached_tree(
    key: str, name: str, fill: Callable[[Path], None], *, use_cache: bool, is_checkout: bool = False
) -> SourceTree:
    """`fill` makes the tree at the path that it is given, whose last part is `name`."""

    def fill_and_record(folder: Path) -> None:
        fill(folder / "files" / name)
        (folder / "digest").write_text(read_tree(folder / "files" / name, is_checkout, False).digest)

    for _ in range(2):
        folder = ensure_folder(cache_folder() / "environments" / key, fill_and_record)
        tree = read_tree(folder / "files" / name, is_checkout, use_cache)
        lacks_content = lfs.unfetched(tree.root, tree.lfs_pointers, tree.repository)
        if tree.digest == (folder / "digest").read_text() and not lacks_content:
            return tree
        with file_lock(folder):
            shutil.rmtree(folder)
    raise UnavailableError(f"the files in {folder} keep changing: find what writes there")


def read_tree(root: Path, is_checkout: bool, use_cache: bool) -> SourceTree:
    listing = Listing(root, skip_generated=False, follow_links=False, is_checkout=is_checkout)
    listing.add_folder()
    # git would take a file that git-lfs fetched for an edited one, if the user has not enabled git-lfs.
    repository = git.read_repository(root, listing.repositories, is_pristine=True)
    return dataclasses.replace(describe(root, listing, use_cache), repository=repository)
