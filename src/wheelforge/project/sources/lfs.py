"""Git LFS pointers: the short texts that stand in for large files until git-lfs has fetched those."""

import os
import re
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

from wheelforge.project.sources.git import Git, Repository, find_root
from wheelforge.support.errors import InputError, WheelforgeError

_POINTER = re.compile(rb"version https://\S+\r?\n(?:ext-.*\n)*(oid sha256:[0-9a-f]{64})\r?\nsize \d+\s*")
_POINTER_SIZES = range(100, 1025)
_CHUNK_SIZE = 2**24
_MOST_NAMED = 3


def find_pointers(root: Path, files: Mapping[str, os.stat_result]) -> dict[str, bytes]:
    """Return the `oid` line of each file that is a pointer."""
    pointers = {}
    for name, status in files.items():
        if status.st_size in _POINTER_SIZES:
            with open(f"{root}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                pointer = _POINTER.fullmatch(file.read())
            if pointer:
                pointers[name] = pointer[1]
    return pointers


def unfetched(root: Path, pointers: Collection[str], repository: Repository | None) -> dict[Path, list[str]]:
    """Return the pointers that `git lfs pull` would replace, by the repository in which to run it."""
    if repository is None:
        return {}
    by_repository: dict[Path, set[str]] = {}
    for name in pointers:
        path = (root / name).resolve()
        folder = find_root(path.parent)
        if folder and os.path.relpath(folder, repository.root) in repository.states:
            by_repository.setdefault(folder, set()).add(str(path.relative_to(folder)))
    missing = {}
    for folder, names in by_repository.items():
        if wanted := names & _wanted_files(Git(folder, repository.root)):
            missing[folder] = sorted(wanted)
    return missing


def describe_unfetched(missing: Mapping[Path, list[str]], root: Path) -> str:
    """Put the result of `unfetched` into a sentence."""
    names = [os.path.relpath(folder / name, root) for folder in missing for name in missing[folder]]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"Git LFS has not fetched {', '.join(names[:_MOST_NAMED])}{more}, so the build would get a pointer"


def require_content(root: Path, pointers: Collection[str], repository: Repository | None) -> None:
    """Refuse a checkout whose large files have not been fetched."""
    if missing := unfetched(root, pointers, repository):
        raise InputError(
            f"{describe_unfetched(missing, root)}\n"
            f"  Run `git lfs install && git lfs pull` in {' and '.join(map(str, missing))}. "
            "In a GitHub workflow, give actions/checkout `lfs: true`\n"
            "  If the build does not need a file, name it in git's setting lfs.fetchexclude"
        )


def require_no_pointer_in(wheel: Path, pointers: Mapping[str, bytes]) -> None:
    """Refuse a wheel that holds one of the source's pointers, as a file or embedded in one."""
    if not pointers:
        return
    names = {line: name for name, line in pointers.items()}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            for line in sorted(_oid_lines(archive, member) & names.keys()):
                raise InputError(
                    f"the wheel's {member} holds the Git LFS pointer {names[line]} in place of its content\n"
                    "  Build from a git clone in which `git lfs pull` has fetched that file"
                )


def uses_lfs(root: Path) -> bool:
    """Whether the checkout or one of its submodules keeps files in Git LFS."""
    search = ("--recurse-submodules", "--files-with-matches", "filter=lfs", "--", "*.gitattributes")
    try:
        return bool(Git(root).run("grep", *search, allowed_status=1))
    except WheelforgeError:
        return False  # It is no checkout yet.


def _wanted_files(git: Git) -> set[str]:
    """Return the files in LFS, but for those that the user or the project has told git-lfs not to fetch."""
    files = set(git.entries("ls-files", "--", ":(attr:filter=lfs)"))
    setting = git.run("config", "lfs.fetchexclude", allowed_status=1)
    if not setting:
        setting = git.run("config", "--file=.lfsconfig", "lfs.fetchexclude", allowed_status=1)
    flags = [f"--exclude={pattern.strip()}" for pattern in setting.split(",") if pattern.strip()]
    if flags:
        files -= set(git.entries("ls-files", "--cached", "--ignored", *flags))
    return files


def _oid_lines(archive: zipfile.ZipFile, member: str) -> set[bytes]:
    lines: set[bytes] = set()
    overlap = b""
    with archive.open(member) as file:
        while chunk := file.read(_CHUNK_SIZE):
            lines.update(re.findall(rb"oid sha256:[0-9a-f]{64}", overlap + chunk))
            overlap = chunk[-_POINTER_SIZES.start :]
    return lines
