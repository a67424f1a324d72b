"""The cache's copy of a remote repository, which turns refs into pins and pins into work trees."""

import contextlib
import difflib
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from wheelforge.plan.source import GitSource
from wheelforge.project.sources.remote_git import RemoteGit
from wheelforge.support.digest import digest
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder
from wheelforge.support.locks import file_lock
from wheelforge.toolchain.source_pin import GitPin, Tag

_FETCH = ("fetch", "--quiet", "--force", "--no-tags", "--update-shallow")
_TAGS = "refs/tags/*:refs/tags/*"
_BRANCHES = "refs/heads/*:refs/heads/*"
_TAG_FIELDS = (
    "%(refname:strip=2) %(objectname) %(*objectname) %(committerdate:unix)%(*committerdate:unix) "
    "%(taggerdate:unix)"
)
_DESCRIBE_CANDIDATES = 10  # As many as `git describe` considers.


class Mirror:
    def __init__(self, source: GitSource, folder: Path) -> None:
        self._source = source
        self._folder = folder
        self._git = RemoteGit(source)

    def pin(self) -> GitPin:
        """What the ref means on the remote now."""
        ref = self._source.ref or "HEAD"
        listing = self._run("ls-remote", "--", self._source.address)
        names = [line.partition("\t")[2] for line in listing.splitlines()]
        # In git's own order, so a tag wins over a branch.
        spellings = (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}")
        name = next((spelling for spelling in spellings if spelling in names), None)
        if name:
            self._fetch(f"{name}:refs/wanted", _TAGS)
            commit = self._commit_of("refs/wanted")
        elif re.fullmatch(r"[0-9a-fA-F]{7,40}", ref):
            self._fetch(_TAGS)
            commit = self._fetch_commit(ref.lower())
        else:
            commit = None
        if commit is None:
            raise self._missing_ref(names)
        self._run("update-ref", f"refs/pinned/{commit}", commit)
        return GitPin(git=self._source.url, ref=self._source.ref, commit=commit, tags=self._tags(commit))

    def check_out(self, pin: GitPin, tree: Path) -> None:
        """The commit with its history, the pin's tags and its submodules, whatever the remote's refs are."""
        pinned = f"refs/pinned/{pin.commit}"
        if not self._commit_of(pinned):
            if not self._fetch_commit(pin.commit):
                raise InputError(
                    f"{self._source.url} no longer has the commit {pin.commit}, which the lock pins: "
                    "run `wheelforge lock` to move on to what it has"
                )
            self._run("update-ref", pinned, pin.commit)
        tree.mkdir(parents=True)
        self._git.run(tree, "init", "--quiet", "--template=")
        self._git.run(tree, *_FETCH, str(self._folder), pinned, GIT_ALLOW_PROTOCOL="file")
        # Relative URLs of submodules start here.
        self._git.run(tree, "config", "remote.origin.url", self._source.address)
        self._git.run(tree, "checkout", "--quiet", "--detach", pin.commit)
        for name, tag in pin.tags.items():
            self._write_tag(tree, name, tag)
        if (tree / ".gitmodules").is_file():
            self._check_out_submodules(tree)

    def _check_out_submodules(self, tree: Path) -> None:
        update = ("submodule", "update", "--quiet", "--init", "--recursive")
        # The commits and tags, which a version may come from, but the files of one commit alone.
        if self._git.attempt(tree, *update, "--filter=tree:0").returncode == 0:
            return
        # git before 2.36 lacks that option.
        self._git.attempt(tree, "submodule", "deinit", "--quiet", "--force", "--all")
        shutil.rmtree(tree / ".git" / "modules", ignore_errors=True)
        self._git.run(tree, *update, "--no-recommend-shallow")

    def _write_tag(self, tree: Path, name: str, tag: Tag) -> None:
        annotation = [] if tag.annotated is None else [f"--message={name}"]
        tagger = {
            "GIT_COMMITTER_NAME": "wheelforge",
            "GIT_COMMITTER_EMAIL": "",
            "GIT_COMMITTER_DATE": f"@{tag.annotated or 0} +0000",
        }
        self._git.run(tree, "tag", *annotation, "--", name, tag.commit, **tagger)

    def _tags(self, commit: str) -> dict[str, Tag]:
        """Those that a version tool may pick: the newest of each form, such as `v0.0.0`, in the history."""
        listing = self._run("for-each-ref", f"--merged={commit}", f"--format={_TAG_FIELDS}", "refs/tags")
        found = []
        for line in listing.splitlines():
            name, target, peeled, committed, tagged = line.split(" ")
            tag = Tag(commit=peeled, annotated=int(tagged or 0)) if peeled else Tag(commit=target)
            if not name.startswith("-"):
                found.append((tag.commit == commit, int(committed or 0), _numbers(name), name, tag))
        counts: Counter[tuple[str, bool]] = Counter()
        tags = {}
        for *_, name, tag in sorted(found, reverse=True):
            form = (re.sub(r"[0-9]+", "0", name), tag.annotated is None)
            counts[form] += 1
            if counts[form] <= _DESCRIBE_CANDIDATES:
                tags[name] = tag
        return tags

    def _fetch_commit(self, commit: str) -> str | None:
        """Its full name, which is also found for a short one; None if the remote lacks it."""
        by_name = (*_FETCH, "--", self._source.address, commit)
        if len(commit) < 40 or self._git.attempt(self._folder, *by_name, GIT_DIR=".").returncode:
            self._fetch(_BRANCHES, _TAGS)
        return self._commit_of(commit)

    def _fetch(self, *refspecs: str) -> None:
        self._run(*_FETCH, "--prune", "--", self._source.address, *refspecs)

    def _commit_of(self, name: str) -> str | None:
        done = self._git.attempt(self._folder, "rev-parse", "--verify", f"{name}^{{commit}}", GIT_DIR=".")
        return None if done.returncode else done.stdout.strip()

    def _run(self, *arguments: str) -> str:
        return self._git.run(self._folder, *arguments, GIT_DIR=".")

    def _missing_ref(self, names: list[str]) -> InputError:
        if self._source.ref is None:
            return InputError(f"{self._source.url} has no default branch: set `ref` under `project`")
        short_names = [name.split("/", 2)[-1] for name in names if not name.endswith("^{}")]
        close = difflib.get_close_matches(self._source.ref, short_names)
        hint = f"Did you mean {' or '.join(close)}?" if close else "Correct `ref` under `project`"
        return InputError(f"{self._source.url} has no branch, tag or commit {self._source.ref!r}. {hint}")


@contextlib.contextmanager
def open_mirror(source: GitSource) -> Iterator[Mirror]:
    """One run at a time works in it."""
    folder = cache_folder() / "environments" / f"git-mirror-{digest(source.address)[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    with file_lock(folder):
        # Also for one that exists: this completes it after a crash, and marks it as used.
        RemoteGit(source).run(folder, "init", "--quiet", "--bare", "--template=")
        yield Mirror(source, folder)


def _numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", name)]
