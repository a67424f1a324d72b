"""A project's files at one moment: their hashes, their order by age, and their repository."""

import functools
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from wheelforge.project.sources import file_times, git, lfs
from wheelforge.project.sources.listing import Listing
from wheelforge.support import process
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.errors import InputError
from wheelforge.support.file_digests import FileDigests


@dataclass(frozen=True)
class SourceTree:
    root: Path
    """The whole tree that is staged. It holds the patched files, if there are patches."""
    files: dict[str, str]
    """For each relative name: `file HASH`, `program HASH` (an executable) or `link TARGET`."""
    repository: git.Repository | None
    order: dict[str, int] = field(default_factory=dict)
    """For each file but the links, its rank by age: 0 for the oldest."""
    subdirectory: str = ""
    outside_links: list[str] = field(default_factory=list)
    """Links that leave a fetched tree. They are not staged."""
    empty_folders: list[str] = field(default_factory=list)
    linked_places: dict[str, str] = field(default_factory=dict)
    """For each link that was followed, where its target lies in the copy."""
    lfs_pointers: dict[str, bytes] = field(default_factory=dict)
    unpatched: "SourceTree | None" = None
    pinned_digest: str | None = None
    """For a fetched tree, the hash of its pin, patches and subdirectory."""

    @property
    def folder(self) -> Path:
        """Where the build starts."""
        return self.root / self.subdirectory

    @functools.cached_property
    def digest(self) -> str:
        if self.pinned_digest:
            return self.pinned_digest
        further = (self.subdirectory, self.empty_folders, self.linked_places)
        return digest(self.files, *filter(None, further))

    @functools.cached_property
    def order_digest(self) -> str:
        return digest(self.order)

    @property
    def epoch(self) -> int:
        """The build's SOURCE_DATE_EPOCH: the user's, or else the commit's time."""
        given = os.environ.get("SOURCE_DATE_EPOCH", "")
        if given.isdecimal():
            seconds = int(given)
        elif self.repository:
            seconds = self.repository.time
        else:
            seconds = 0
        return max(seconds, file_times.EARLIEST_ZIP_TIME)

    @property
    def prefix(self) -> Path:
        """Where the tree lies in its copy, which starts at the repository's root."""
        root = (self.unpatched or self).root
        return root.relative_to(self.repository.root) if self.repository else Path()

    @property
    def subfolder(self) -> Path:
        """Where the build starts in the copy."""
        return self.prefix / self.subdirectory

    def root_around(self, folder: Path) -> Path:
        """The tree's root in a copy whose build starts in `folder`."""
        return folder.parents[self.subdirectory.count("/")] if self.subdirectory else folder

    def empty_submodules(self) -> list[str]:
        """The submodules that were never checked out, named from the tree's root."""
        if self.unpatched:
            return self.unpatched.empty_submodules()
        roots = [self.repository.root if self.repository else self.root]
        for name in self.files:
            if name.endswith("/.gitmodules"):
                roots.append((self.root / name).parent)
        empty = []
        for root in roots:
            for path in map(root.joinpath, git.submodules(root).values()):
                if path.is_relative_to(self.root) and not _holds_files(path):
                    empty.append(str(path.relative_to(self.root)))
        return sorted(empty)


def describe(root: Path, listing: Listing, use_cache: bool) -> SourceTree:
    return SourceTree(
        root=root,
        files=_describe_all(root, listing, use_cache),
        repository=None,
        order=_order_by_age(listing),
        outside_links=listing.outside_links,
        empty_folders=sorted(listing.empty_folders),
        lfs_pointers=lfs.find_pointers(root, listing.files),
    )


def copy_files(source: SourceTree, root: Path) -> None:
    """Write exactly the files that were hashed."""
    for name in source.empty_folders:
        (root / name).mkdir(parents=True, exist_ok=True)
    for name, description in source.files.items():
        process.raise_if_stopping()
        target = root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        kind, _, content = description.partition(" ")
        if kind == "link":
            if not target.is_symlink():  # It is there if a followed link leads to its folder.
                target.symlink_to(content)
            continue
        shutil.copyfile(source.root / name, target)
        target.chmod(0o755 if kind == "program" else 0o644)
        if file_digest(target) != content:
            FileDigests(str(source.root), trust=False).forget()
            raise InputError(f"{source.root / name} changed while the build was starting: run it again")


def _describe_all(project: Path, listing: Listing, use_cache: bool) -> dict[str, str]:
    digests = FileDigests(str(project), trust=use_cache)
    files = {name: f"link {target}" for name, target in listing.links.items()}
    for name, status in listing.files.items():
        kind = "program" if status.st_mode & 0o100 else "file"
        files[name] = f"{kind} {digests.of(f'{project}/{name}', status)}"
    if use_cache:
        digests.save()
    return files


def _order_by_age(listing: Listing) -> dict[str, int]:
    times = {name: status.st_mtime_ns for name, status in listing.files.items()}
    for prefix, tracked in listing.tracked.items():
        if checkout := git.read_checkout(listing.git(prefix), tracked, prefix):
            times |= file_times.without_checkout_noise(times, checkout)
    return file_times.ranks(times)


def _holds_files(folder: Path) -> bool:
    return folder.is_dir() and any(path.name != ".git" for path in folder.iterdir())
