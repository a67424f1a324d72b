"""What the project's git repository says, and a copy of it for the build's version tools."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from wheelforge import process
from wheelforge.errors import InputError


@dataclass(frozen=True)
class Repository:
    root: Path
    commit: str
    described: str
    """The nearest tag, which version tools read."""
    time: int
    added: tuple[str, ...]
    """Files that git tracks and the commit lacks, named from the root."""


def find_repository(project: Path) -> Repository | None:
    """None if the project is in no repository, in one without commits, or in an ignored folder."""
    root = next((folder for folder in (project, *project.parents) if (folder / ".git").exists()), None)
    if root is None or not _git(root, "rev-parse", "--verify", "--quiet", "HEAD", fine=1):
        return None
    if root != project and not _git(project, "ls-files", "--cached", "--others", "--exclude-standard"):
        return None
    commit, time = _git(root, "log", "-1", "--no-show-signature", "--format=%H %ct").split()
    described = _git(root, "describe", "--tags", "--always", "--long").strip()
    added = _git(root, "diff-index", "--cached", "--name-only", "-z", "--diff-filter=A", "HEAD").split("\0")[
        :-1
    ]
    return Repository(root, commit, described, int(time), tuple(added))


def list_files(folder: Path) -> tuple[list[str], list[str]]:
    """The tracked entries, and the untracked ones that are not ignored. A submodule is one entry."""
    untracked = _names(folder, "--others", "--exclude-standard")
    return _names(folder, "--cached"), [name.rstrip("/") for name in untracked]


def copy_repository(repository: Repository, copy: Path, staged: Collection[str]) -> None:
    """Clone without the original's settings, which may hold a token. git sees the same changes."""
    _git(copy.parent, "clone", "--quiet", "--no-checkout", "--template=", str(repository.root), str(copy))
    _git(copy, "remote", "remove", "origin")
    _git(copy, "reset", "--quiet", "--mixed", "--no-refresh", repository.commit)
    withheld = [
        name
        for name in _names(copy, "--cached")
        if name not in staged and os.path.lexists(repository.root / name)
    ]
    entries = [
        line for line in _names(repository.root, "--stage") if line.partition("\t")[2] in repository.added
    ]
    _git(copy, "update-index", "-z", "--index-info", text="".join(f"{line}\0" for line in entries))
    _git(
        copy,
        "update-index",
        "-z",
        "--skip-worktree",
        "--stdin",
        text="".join(f"{name}\0" for name in withheld),
    )


def _names(folder: Path, *flags: str) -> list[str]:
    return list(dict.fromkeys(_git(folder, "ls-files", "-z", *flags).split("\0")[:-1]))


def _git(folder: Path, *words: str, fine: int = 0, text: str = "") -> str:
    env = {
        name: os.environ[name]
        for name in ("PATH", "HOME", "XDG_CONFIG_HOME", "SUDO_UID")
        if name in os.environ
    }
    done = process.capture(["git", *words], env=env, cwd=folder, input=text)
    if done.returncode not in (0, fine):
        raise InputError(f"git {words[0]} failed in {folder}: {done.stderr.strip()}")
    return done.stdout
