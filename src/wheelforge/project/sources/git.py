"""Asking the user's git about a checkout, with the user's settings."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from wheelforge.support import process
from wheelforge.support.errors import InputError, WheelforgeError

# Of git's variables, those that configure it. Others, as in a hook, name another repository.
_PASSED_GIT_VARIABLES = re.compile(r"GIT_(SSH|SSL_|HTTP_|PROXY_|CONFIG_|ALLOW_PROTOCOL|EXEC_PATH).*")
# The files in `.git` that shape the history, or say which files belong to the project.
_SHAPING_FILES = ("shallow", "info/grafts", "info/exclude", "info/attributes")


@dataclass(frozen=True)
class RepositoryState:
    """All that the build's git can see of one repository, besides its files and its objects."""

    commit: str
    time: int
    """The commit's, in seconds since 1970."""
    abbreviation: int
    """How many digits a short commit name has. git derives it from the number of objects and its settings."""
    branch: str
    """Such as `refs/heads/main`; empty for a detached HEAD."""
    refs: str
    """The tags and replacements, a line of `OBJECT NAME` for each."""
    shaping_files: dict[str, str]
    changed: tuple[str, ...]
    """What `git status` reports. Even outside the project, these make its version dirty."""
    index_entries: tuple[str, ...]
    """Those of the changed files, as `git ls-files --stage` prints them."""


@dataclass(frozen=True)
class Repository:
    """A checkout. Its repr, but for the root, is hashed to tell whether a wheel is up to date."""

    root: Path
    states: dict[str, RepositoryState] = field(default_factory=dict)
    """By folder: `.` for the root's own repository, and each submodule or clone that holds staged files."""

    @property
    def time(self) -> int:
        return self.states["."].time if "." in self.states else 0


@dataclass(frozen=True)
class Checkout:
    """A work tree in which nobody has committed, so that its unchanged files were written by git."""

    files: list[str]
    index_written: int
    head_moved: int
    """Both are file times, in nanoseconds."""


@dataclass(frozen=True)
class Git:
    """Runs git in one folder."""

    folder: Path
    top: Path | None = None
    """A checkout whose owner git has accepted. As in git's own commands, that covers its submodules."""
    variables: Mapping[str, str] = field(default_factory=dict)

    def run(self, *arguments: str, allowed_status: int = 0, stdin: str = "") -> str:
        """Run a git command and return its output. Raises InputError if it fails."""
        env = {**user_environment(), "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", **self.variables}
        if self.top and self.folder.is_relative_to(self.top) and (root := find_root(self.folder)):
            env |= {"GIT_DIR": str(root / ".git"), "GIT_WORK_TREE": str(root)}
        # A new owner or inode, as in a container, is no reason to read a file again.
        command = ["git", "-c", "core.checkStat=minimal", "-c", "core.quotePath=false", *arguments]
        # File names need not be UTF-8.
        result = process.capture(command, env=env, cwd=self.folder, input=stdin, errors="surrogateescape")
        if result.returncode not in (0, allowed_status):
            raise InputError(f"git {arguments[0]} failed in {self.folder}: {result.stderr.strip()}")
        return result.stdout

    def entries(self, command: str, *arguments: str) -> list[str]:
        """Run a command with `-z`, and return the entries that it prints."""
        return self.run(command, "-z", *arguments).split("\0")[:-1]

    def list_files(self) -> tuple[list[str], list[str]]:
        """Return the tracked entries, and the untracked ones that are not ignored. A submodule is one."""
        tracked: dict[str, None] = {}  # A file with a merge conflict is listed several times.
        untracked = []
        for entry in self.entries("ls-files", "-t", "--cached", "--others", "--exclude-standard"):
            tag, name = entry.split(" ", 1)
            if tag == "?":
                untracked.append(name.rstrip("/"))
            else:
                tracked[name] = None
        return list(tracked), untracked

    def paths(self, *names: str) -> list[Path]:
        """Return where these files of `.git` lie, also for a submodule or a further work tree."""
        flags = [word for name in names for word in ("--git-path", name)]
        return [self.folder / line for line in self.run("rev-parse", *flags).splitlines()]

    def has_commit(self) -> bool:
        return bool(self.run("rev-parse", "--verify", "--quiet", "HEAD", allowed_status=1))


def user_environment() -> dict[str, str]:
    """Return the user's variables, without those that would point git at another repository."""
    env = {}
    for name, value in os.environ.items():
        if not name.startswith("GIT_") or _PASSED_GIT_VARIABLES.fullmatch(name):
            env[name] = value
    return env


def find_root(folder: Path) -> Path | None:
    """Return the nearest folder at or above this one that has a `.git`."""
    for candidate in (folder, *folder.parents):
        if (candidate / ".git").exists():
            return candidate
    return None


def find_top(project: Path) -> Path | None:
    """Return the root of the project's checkout; None if that has no commits, or ignores the project."""
    root = find_root(project)
    if root is None or not Git(root).has_commit():
        return None
    if root != project and not any(Git(project).list_files()):
        return None
    return root


def read_repository(
    root: Path, folders: Iterable[Path], overlooked: Collection[Path] = (), *, is_pristine: bool = False
) -> Repository | None:
    """Read each repository from `root` down to the `folders`. Changes to `overlooked` do not count."""
    candidates: set[Path] = set()
    for folder in folders:
        candidates.update(path for path in (folder, *folder.parents) if path.is_relative_to(root))
    checkouts = [folder for folder in sorted(candidates) if (folder / ".git").exists()]
    top = root if root in checkouts and Git(root).has_commit() else None

    def read(folder: Path) -> RepositoryState | None:
        return _read_state(Git(folder, top), overlooked, is_pristine)

    states = {}
    with ThreadPoolExecutor() as pool:  # A project may have dozens of submodules.
        for folder, state in zip(checkouts, pool.map(read, checkouts), strict=True):
            if state:
                states[str(folder.relative_to(root))] = state
    return Repository(root, states) if states else None


def read_checkout(git: Git, tracked: list[str], prefix: str) -> Checkout | None:
    """Find the files that git wrote and nobody has edited; None if commits were made here.

    `tracked` is relative to git's folder. The names in the result start with `prefix`.
    """
    index, log = git.paths("index", "logs/HEAD")
    if not (index.exists() and log.exists()) or b"\tcommit" in log.read_bytes():
        return None
    flags = ("--name-only", "-z", "--ignore-submodules=dirty", "--relative")
    edited = set(git.run("-c", "core.trustCtime=false", "diff-index", *flags, "HEAD", "--").split("\0"))
    files = [prefix + name for name in tracked if name not in edited]
    return Checkout(files, index.stat().st_mtime_ns, log.stat().st_mtime_ns)


def submodules(root: Path) -> dict[str, str]:
    """Read the submodules' paths by name from .gitmodules, which an archive has too.

    They are only a hint, so a broken file names none.
    """
    file = root / ".gitmodules"
    if not file.is_file():
        return {}
    try:
        entries = Git(root).entries("config", "--file", str(file), "--get-regexp", r"^submodule\..*\.path$")
    except WheelforgeError:
        return {}
    paths = {}
    for entry in entries:
        key, _, path = entry.partition("\n")
        paths[key.removeprefix("submodule.").removesuffix(".path")] = path
    return paths


def _changed_files(git: Git, overlooked: Collection[Path]) -> list[str]:
    flags = ("--porcelain", "--untracked-files=no", "--no-renames", "--ignore-submodules=dirty")
    prefixes = tuple(f"{path}/" for path in overlooked)
    names = [entry[3:] for entry in git.entries("status", *flags)]
    return [name for name in names if not f"{git.folder}/{name}/".startswith(prefixes)]


def _read_state(git: Git, overlooked: Collection[Path], is_pristine: bool) -> RepositoryState | None:
    try:
        commit, short, time = git.run("log", "-1", "--no-show-signature", "--format=%H %h %ct").split()
    except WheelforgeError:
        if git.folder == git.top:
            raise
        return None  # It has no commit, or was copied out of a checkout with a `.git` that leads nowhere.
    changed = [] if is_pristine else _changed_files(git, overlooked)
    refs = git.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags", "refs/replace")
    shaping_files = {}
    for name, path in zip(_SHAPING_FILES, git.paths(*_SHAPING_FILES), strict=True):
        if path.is_file():
            shaping_files[name] = os.fsdecode(path.read_bytes())
    names = set(changed)
    index = git.entries("ls-files", "--stage") if changed else []
    return RepositoryState(
        commit=commit,
        time=int(time),
        abbreviation=len(short),
        branch=git.run("symbolic-ref", "--quiet", "HEAD", allowed_status=1).strip(),
        refs=sys.intern(refs),  # The projects of a farm often share one repository.
        shaping_files=shaping_files,
        changed=tuple(changed),
        index_entries=tuple(entry for entry in index if entry.partition("\t")[2] in names),
    )
