"""A project's files at one moment: how they are described, kept in the cache, and copied."""

import functools
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from wheelforge.project.sources import file_times, git, lfs
from wheelforge.project.sources.listing import FileListing
from wheelforge.support import process
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.file_digests import FileDigests
from wheelforge.support.folders import cache_folder
from wheelforge.support.locks import file_lock
from wheelforge.support.store import ensure_folder


@dataclass(frozen=True)
class SourceTree:
    """A project's files with their hashes, their order by age, and their repository."""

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
        """The hash of the files, or of a fetched tree's pin. Manifests store it, so it must not change."""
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
        """Return the tree's root in a copy whose build starts in `folder`."""
        return folder.parents[self.subdirectory.count("/")] if self.subdirectory else folder

    def empty_submodules(self) -> list[str]:
        """List the submodules that were never checked out, named from the tree's root."""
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


def describe(root: Path, listing: FileListing, use_cache: bool) -> SourceTree:
    """Hash the listed files, and rank them by age."""
    return SourceTree(
        root=root,
        files=_describe_all(root, listing, use_cache),
        repository=None,
        order=_order_by_age(listing),
        outside_links=listing.outside_links,
        empty_folders=sorted(listing.empty_folders),
        lfs_pointers=lfs.find_pointers(root, listing.files),
    )


def cached_tree(
    key: str, name: str, fill: Callable[[Path], None], *, use_cache: bool, is_checkout: bool = False
) -> SourceTree:
    """Return a source tree from the cache. `fill` first makes it, at a path whose last component is `name`.

    Manifests name such a tree by its pin, so one that was edited in the cache is made anew.
    """

    def fill_and_record(folder: Path) -> None:
        fill(folder / "files" / name)
        (folder / "digest").write_text(describe_fetched(folder / "files" / name, is_checkout, False).digest)

    for _ in range(2):
        folder = ensure_folder(cache_folder() / "environments" / key, fill_and_record)
        tree = describe_fetched(folder / "files" / name, is_checkout, use_cache)
        lacks_content = lfs.unfetched(tree.root, tree.lfs_pointers, tree.repository)
        if tree.digest == (folder / "digest").read_text() and not lacks_content:
            return tree
        with file_lock(folder):
            shutil.rmtree(folder)
    raise UnavailableError(f"the files in {folder} keep changing: find what writes there")


def describe_fetched(root: Path, is_checkout: bool, use_cache: bool) -> SourceTree:
    """Describe a tree in the cache. All its files count, and no link is followed out of it."""
    listing = FileListing(root, skip_generated=False, follow_links=False, is_checkout=is_checkout)
    listing.add_folder()
    # git would take a file that git-lfs fetched for an edited one, if the user has not enabled git-lfs.
    repository = git.read_repository(root, listing.repositories, is_pristine=True)
    return replace(describe(root, listing, use_cache), repository=repository)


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


def link_places(followed: Mapping[str, Path], root: Path, *, is_checkout: bool) -> dict[str, str]:
    """Return where the target of each link that leaves the project lies in a copy of `root`.

    Such links stay links in the copy, since build tools treat links in their own ways. So their targets are
    staged too: those in the checkout at their own place, and the others in a hidden folder, where they keep
    their places among each other.
    """
    hidden = Path(".git/linked" if is_checkout else ".wheelforge-linked")
    outside = [target.parent for target in followed.values() if not target.is_relative_to(root)]
    shared_parent = os.path.commonpath(outside) if outside else ""
    found = {}
    for name, target in followed.items():
        if target.is_relative_to(root):
            found[name] = str(target.relative_to(root))
        else:
            found[name] = str(hidden / target.relative_to(shared_parent))
    return found


def create_links(source: SourceTree, copy: Path) -> None:
    """Make the links that leave the project.

    This runs first, so that files reach their places through them.
    """
    copy.mkdir(parents=True, exist_ok=True)
    for name in sorted(source.linked_places):
        place = copy.resolve() / source.linked_places[name]
        is_file = name in source.files
        if not is_file and name in (source.unpatched or source).files:
            continue  # A patch has deleted it.
        (place.parent if is_file else place).mkdir(parents=True, exist_ok=True)
        link = copy / source.prefix / name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():  # Two links may lead to the folder that holds this one.
            link.symlink_to(os.path.relpath(place, link.parent.resolve()))


def _describe_all(project: Path, listing: FileListing, use_cache: bool) -> dict[str, str]:
    """Return the value of `SourceTree.files`."""
    digests = FileDigests(str(project), trust=use_cache)
    files = {name: f"link {target}" for name, target in listing.links.items()}
    for name, status in listing.files.items():
        kind = "program" if status.st_mode & 0o100 else "file"
        files[name] = f"{kind} {digests.of(f'{project}/{name}', status)}"
    if use_cache:
        digests.save()
    return files


def _order_by_age(listing: FileListing) -> dict[str, int]:
    times = {name: status.st_mtime_ns for name, status in listing.files.items()}
    for prefix, tracked in listing.tracked.items():
        if checkout := git.read_checkout(listing.git(prefix), tracked, prefix):
            times |= file_times.without_checkout_noise(times, checkout)
    return file_times.ranks(times)


def _holds_files(folder: Path) -> bool:
    return folder.is_dir() and any(path.name != ".git" for path in folder.iterdir())
