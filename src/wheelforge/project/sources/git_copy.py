"""Giving the staged files their repositories, so that git answers the build as it answers the user.

The copy has the user's objects, tags and HEAD, but none of the user's settings, which may hold a token.
`git clone` would not do: it changes the HEAD and the objects, and fails on some partial clones.
"""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from wheelforge.project.sources.git import Git, Repository, RepositoryState, submodules
from wheelforge.support.errors import InputError

_NO_SETTINGS = {
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
}
_SUBMODULE_MODE = "160000"
_SHA256_DIGITS = 64
# Indexes over several packs, and files that git is still writing.
_NOT_OBJECTS = shutil.ignore_patterns("info", "multi-pack-index*", "tmp_*", ".tmp-*", "*.lock")


def copy_repository(repository: Repository, copy: Path) -> None:
    """Add each repository's `.git` to the staged files."""
    top = repository.root if "." in repository.states else None
    git_folders: dict[Path, Path] = {}
    for name in sorted(repository.states, key=Path):
        state = repository.states[name]
        original = Git(repository.root / name, top)
        staged = Git(copy / name, copy, _NO_SETTINGS)
        _create(staged.folder, state)
        _link_objects(original, staged.folder / ".git/objects")
        _write_index(staged, state)
        _keep_submodules(repository, original, staged)
        parent = next((folder for folder in staged.folder.parents if folder in git_folders), None)
        git_folder = staged.folder / ".git"
        if parent and (original.folder / ".git").is_file():
            git_folder = git_folders[parent] / "modules" / staged.folder.relative_to(parent)
            _move_git_folder(staged.folder, git_folder)
        git_folders[staged.folder] = git_folder


def hide_differences(repository: Repository, copy: Path) -> None:
    """Have git overlook each file that differs from the index only in the copy, once the times are final.

    Such a file is not staged, is patched, or went through a filter of the user's, such as Git LFS.
    """
    for folder, state in repository.states.items():
        staged = Git(copy / folder, copy, _NO_SETTINGS)
        staged.run("update-index", "-q", "--unmerged", "--refresh")
        differing = set(staged.entries("diff-files", "--name-only", "--ignore-submodules=dirty"))
        if hidden := differing - set(state.changed):
            staged.run("update-index", "-z", "--skip-worktree", "--stdin", stdin=_join_nul(hidden))


def _create(folder: Path, state: RepositoryState) -> None:
    """Make an empty repository with the state's HEAD, tags and shaping files."""
    folder.mkdir(parents=True, exist_ok=True)
    formats = {
        "GIT_DEFAULT_HASH": "sha256" if len(state.commit) == _SHA256_DIGITS else "sha1",
        "GIT_DEFAULT_REF_FORMAT": "files",
    }
    Git(folder, variables=_NO_SETTINGS | formats).run("init", "--quiet", "--template=")
    files = {"HEAD": f"{state.commit}\n", "packed-refs": state.refs, **state.shaping_files}
    if state.branch:
        files |= {"HEAD": f"ref: {state.branch}\n", state.branch: f"{state.commit}\n"}
    for name, text in files.items():
        path = folder / ".git" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(text))
    with (folder / ".git/config").open("a") as config:
        # Each build copies the files again. By size and time alone, `git diff-index` still finds them clean.
        config.write(f"[core]\nabbrev = {state.abbreviation}\ncheckStat = minimal\ntrustCtime = false\n")


def _link_objects(original: Git, target: Path) -> None:
    """Link or copy the repository's objects, also those that it borrows, as after `git clone --reference`."""
    stores = original.paths("objects")
    for line in original.run("count-objects", "--verbose").splitlines():
        if line.startswith("alternate: "):
            stores.append(original.folder / line.removeprefix("alternate: "))
    try:
        for store in stores:
            for parent, folders, names in os.walk(store, onerror=_raise):
                skipped = _NOT_OBJECTS(parent, [*folders, *names])
                folders[:] = set(folders) - skipped
                folder = target / Path(parent).relative_to(store)
                folder.mkdir(exist_ok=True)
                for name in set(names) - skipped:
                    _link_or_copy(Path(parent, name), folder / name)
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} vanished while the build was starting: run it again") from None


def _raise(error: OSError) -> None:
    raise error


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source.resolve())
    except FileExistsError:
        pass  # An object's name is its hash.
    except OSError:
        shutil.copyfile(source, target)


def _move_git_folder(folder: Path, target: Path) -> None:
    """Move a submodule's `.git` away and leave a one-line file, as git does.

    Meson would pack a whole folder into the wheel.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    (folder / ".git").rename(target)
    (folder / ".git").write_bytes(os.fsencode(f"gitdir: {os.path.relpath(target, folder)}\n"))


def _write_index(staged: Git, state: RepositoryState) -> None:
    """Write the index of HEAD, with the changes that the user has staged."""
    staged.run("read-tree", "HEAD")
    if state.changed:
        staged.run("update-index", "-z", "--force-remove", "--stdin", stdin=_join_nul(state.changed))
        staged.run("update-index", "-z", "--index-info", stdin=_join_nul(state.index_entries))


def _keep_submodules(repository: Repository, original: Git, staged: Git) -> None:
    """Make `git submodule update --init`, which many a setup.py runs, leave the staged files alone."""
    for name, path in submodules(original.folder).items():
        if os.path.relpath(original.folder / path, repository.root) in repository.states:
            staged.run("config", f"submodule.{name}.active", "true")
            staged.run("config", f"submodule.{name}.update", "none")
    # git leaves an empty folder for a submodule that is not checked out.
    for entry in staged.entries("ls-files", "--stage"):
        path = entry.partition("\t")[2]
        if entry.startswith(_SUBMODULE_MODE) and (original.folder / path).is_dir():
            (staged.folder / path).mkdir(parents=True, exist_ok=True)


def _join_nul(entries: Iterable[str]) -> str:
    return "".join(f"{entry}\0" for entry in entries)
