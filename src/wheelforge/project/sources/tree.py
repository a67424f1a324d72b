"""The files that a plan builds, and the clean copy that cells are built from."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from wheelforge.plan.cell import Plan
from wheelforge.plan.source import SdistSource
from wheelforge.project.sources import file_times, git, git_copy, lfs, sdist
from wheelforge.project.sources.listing import FileListing
from wheelforge.project.sources.patches import Patch, apply_patch, read_patch
from wheelforge.project.sources.source_tree import (
    SourceTree,
    cached_tree,
    copy_files,
    create_links,
    describe,
    link_places,
)
from wheelforge.support.digest import digest, file_digest
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder
from wheelforge.toolchain.lock import Lock, SdistPin, SourcePin, lock_path

_BUILD_FILES = ("pyproject.toml", "setup.py")


def source_digest(plan: Plan, output: Path) -> str:
    """Return the hash of the plan's sources, as manifests store it.

    It reads every file of a local project, and of a fetched one only the lock and the patches.
    """
    if not plan.source.is_fetched:
        return read_source(plan, output, use_cache=False).digest
    pin = Lock(lock_path(plan.path), "frozen").source_pin(plan.source.origin)
    return _pinned_digest(plan, pin, [read_patch(path) for path in plan.source.patches])


def read_source(
    plan: Plan,
    output: Path,
    *,
    use_cache: bool = True,
    lock: Lock | None = None,
    note: Callable[[str], None] = lambda _: None,
) -> SourceTree:
    """List and hash the plan's sources, after fetching and patching them as needed.

    Without `lock`, a fetched project's pin must be in the lock file already.
    """
    patches = [read_patch(path) for path in plan.source.patches]
    origin = plan.source.origin
    pinned_digest = None
    if origin is None:
        tree = _read_local(plan, output, use_cache, has_patches=bool(patches))
    else:
        from wheelforge.project.sources import fetch  # It loads `requests`, which a GPU machine can spare.

        lock = lock or Lock(lock_path(plan.path), "frozen")
        pin = lock.source(origin, lambda: fetch.find_pin(origin))
        if isinstance(origin, SdistSource):
            assert isinstance(pin, SdistPin)
            fetch.require_hash(pin, file_digest(origin.path))
            tree = _read_sdist(origin.path, use_cache)
        else:
            tree = fetch.fetch(origin, pin, use_cache=use_cache, note=note)
            pinned_digest = _pinned_digest(plan, pin, patches)
    subdirectory = _real_subdirectory(plan, tree.root)
    for name in tree.outside_links:
        note(f"{name} is a link that leaves the project's tree, so the build does not get it")
    if patches:
        tree = _patched(tree, patches, use_cache)
    tree = dataclasses.replace(tree, subdirectory=subdirectory, pinned_digest=pinned_digest)
    _require_build_file(plan, tree)
    return tree


def copy_source(source: SourceTree, copy: Path) -> file_times.TimeUse:
    """Stage the sources: exactly the files that were hashed, in their order of age, with git's metadata."""
    copy = copy.absolute()
    root = copy / source.prefix
    create_links(source, copy)
    copy_files(source, root)
    if source.repository:
        git_copy.copy_repository(source.repository, copy)
    use = file_times.find_time_use(root, source.order)
    # Where times only end up in the wheel, their order would keep two copies from giving the same bytes.
    order = dict.fromkeys(source.order, 0) if use.embeds and not use.compares else source.order
    file_times.set_times(root, order, source.epoch)
    if source.repository:
        git_copy.hide_differences(source.repository, copy)
    return use


def _pinned_digest(plan: Plan, pin: SourcePin | None, patches: Sequence[Patch]) -> str:
    """Hash the pin, the patches and the subdirectory.

    These decide every staged byte, so another machine can compare sources without fetching them.
    """
    return digest(pin and pin.content, _hashes(patches), plan.source.subdirectory)


def _hashes(patches: Sequence[Patch]) -> list[str]:
    return [hashlib.sha256(patch.text).hexdigest() for patch in patches]


def _read_sdist(archive: Path, use_cache: bool) -> SourceTree:
    folder = sdist.unpack(archive)
    listing = FileListing(folder, skip_generated=False, follow_links=False)
    listing.add_folder()
    return describe(folder, listing, use_cache)


def _read_local(plan: Plan, output: Path, use_cache: bool, has_patches: bool) -> SourceTree:
    """Describe a project on this machine, without the matrix, the lock, the output folder and the cache."""
    project = plan.project.resolve()
    if project.is_file():
        return _read_sdist(project, use_cache)
    folder = project / plan.source.subdirectory
    _real_subdirectory(plan, project)
    # Before the files are hashed: a wrong folder may be huge.
    if not (project.is_dir() and has_patches) and not any((folder / name).is_file() for name in _BUILD_FILES):
        key = "subdirectory" if plan.source.subdirectory else "project"
        raise InputError(f"{folder} has no pyproject.toml or setup.py: set `{key}:` in {plan.path}")
    own_files = [output, *plan.bases, plan.path, lock_path(plan.path)]
    own_paths = {cache_folder(), *(path.resolve() for path in own_files)} - {project, folder}
    top = git.find_top(project)
    excluded = [*own_paths, *_farm_files_in(project, plan)]
    listing = FileListing(project, excluded, subdirectory=plan.source.subdirectory, top=top)
    if top:
        listing.add_checkout()
    else:
        listing.add_folder()
    tree = describe(project, listing, use_cache)
    folders = [project, *listing.repositories, *listing.followed.values()]
    # In a checkout that holds the cache or the output, the project's own changes still count.
    overlooked = [path for path in own_paths if not project.is_relative_to(path)]
    overlooked += _farm_files_in(top or project, plan)
    repository = git.read_repository(top or project, folders, overlooked)
    lfs.require_content(project, tree.lfs_pointers, repository)
    places = link_places(listing.followed, top or project, is_checkout=top is not None)
    return dataclasses.replace(tree, repository=repository, linked_places=places)


def _farm_files_in(root: Path, plan: Plan) -> list[Path]:
    """List the matrices of the plan's farm and their locks, as far as they lie in `root`."""
    found = []
    for folder, files in _farm_files(Path.cwd(), plan.farm).items():
        if folder.is_relative_to(root):
            found += files
    return found


@functools.lru_cache(maxsize=1)
def _farm_files(start: Path, matrices: tuple[Path, ...]) -> dict[Path, list[Path]]:
    """Group the matrices and their locks by folder, with links resolved.

    The result is remembered, since each matrix of the farm asks.
    """
    by_folder: dict[Path, list[Path]] = {}
    for matrix in matrices:
        for file in (matrix, lock_path(matrix)):
            real = (start / file).resolve()
            by_folder.setdefault(real.parent, []).append(real)
    return by_folder


def _real_subdirectory(plan: Plan, root: Path) -> str:
    """Return the subdirectory with its links resolved, as the compilers will name it."""
    folder = Path(os.path.realpath(root / plan.source.subdirectory))
    if not folder.is_relative_to(root):
        raise InputError(
            f"the subdirectory {plan.source.subdirectory} is a link that leaves the project's tree: "
            f"name a folder inside it in {plan.path}"
        )
    return "" if folder == root else str(folder.relative_to(root))


def _require_build_file(plan: Plan, tree: SourceTree) -> None:
    wanted = [str(Path(tree.subdirectory, name)) for name in _BUILD_FILES]
    for name in wanted:
        if name in tree.outside_links:
            raise InputError(f"the project's {name} is a link that leaves its tree")
    if any((tree.root / name).is_file() for name in wanted):
        return
    folders = {name.rpartition("/")[0] or "." for name in tree.files if name.split("/")[-1] in _BUILD_FILES}
    nearest = sorted(folders, key=lambda folder: (folder.count("/"), folder))[:5]
    hint = f"These folders have one: {', '.join(nearest)}" if nearest else "No folder has one"
    raise InputError(
        f"{plan.source.origin or plan.project} has no {' or '.join(wanted)}: "
        f"set `subdirectory:` under `project:` in {plan.path}. {hint}"
    )


def _patched(tree: SourceTree, patches: Sequence[Patch], use_cache: bool) -> SourceTree:
    """Return a patched copy in the cache.

    Patches come before staging, since they may change what the build requires.
    """

    def fill(root: Path) -> None:
        root.mkdir(parents=True)
        copy_files(tree, root)
        for patch in patches:
            apply_patch(patch, root)
            listing = FileListing(root, skip_generated=False, follow_links=False)
            listing.add_folder()
            if listing.outside_links:
                link = listing.outside_links[0]
                raise InputError(f"the patch {patch.path} makes {link} a link that leaves the project's tree")

    key = digest(tree.files, tree.empty_folders, tree.root.name, _hashes(patches))
    patched = cached_tree(f"patched-{key[:24]}", tree.root.name or "project", fill, use_cache=use_cache)
    newest = max(tree.order.values(), default=0) + 1
    order = {}
    for name in patched.order:
        is_unchanged = tree.files.get(name) == patched.files[name]
        order[name] = tree.order[name] if is_unchanged else newest
    return dataclasses.replace(
        patched, repository=tree.repository, order=order, linked_places=tree.linked_places, unpatched=tree
    )
