"""Applying patch files, as people save them, with `git apply`."""

import codecs
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelforge.project.sources.listing import FileListing
from wheelforge.project.sources.source_tree import SourceTree, cached_tree, copy_files
from wheelforge.support import process
from wheelforge.support.digest import digest
from wheelforge.support.errors import InputError

_FILE_HEADER = re.compile(rb'^--- "?([^\t\r\n"]+).*\n\+\+\+ "?([^\t\r\n"]+).*\n@@ ', re.MULTILINE)
_CRLF_HEADER = re.compile(rb"^(diff --git|\+\+\+) .*\r$", re.MULTILINE)
_NO_FILE = "/dev/null"


@dataclass(frozen=True)
class Patch:
    path: Path
    text: bytes

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text).hexdigest()


def read_patch(path: Path) -> Patch:
    """Read a patch, and undo what an editor, a shell or git's autocrlf did to its encoding and line ends."""
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(f"the patch {path} cannot be read: {error.strerror}") from None
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = text.decode("utf-16", "replace").encode()
    text = text.removeprefix(codecs.BOM_UTF8)
    if _CRLF_HEADER.search(text):
        text = text.replace(b"\r\n", b"\n")
    return Patch(path, text if text.endswith(b"\n") else text + b"\n")


def patched_tree(tree: SourceTree, patches: Sequence[Patch], use_cache: bool) -> SourceTree:
    """Return a patched copy in the cache.

    Patches come before staging, since they may change what the build requires.
    """

    def fill(root: Path) -> None:
        root.mkdir(parents=True)
        copy_files(tree, root)
        for patch in patches:
            _apply(patch, root)
            listing = FileListing(root, is_fetched=True)
            listing.add_folder()
            if listing.outside_links:
                link = listing.outside_links[0]
                raise InputError(f"the patch {patch.path} makes {link} a link that leaves the project's tree")

    key = digest(tree.files, tree.empty_folders, tree.root.name, [patch.sha256 for patch in patches])
    patched = cached_tree(f"patched-{key[:24]}", tree.root.name or "project", fill, use_cache=use_cache)
    newest = max(tree.order.values(), default=0) + 1
    order = {}
    for name in patched.order:
        is_unchanged = tree.files.get(name) == patched.files[name]
        order[name] = tree.order[name] if is_unchanged else newest
    return replace(
        patched, repository=tree.repository, order=order, linked_places=tree.linked_places, unpatched=tree
    )


def _apply(patch: Patch, root: Path) -> None:
    """Apply a patch to the tree. Every line of context must match, wherever in the file it has moved to."""
    pairs = [(os.fsdecode(old), os.fsdecode(new)) for old, new in _FILE_HEADER.findall(patch.text)]
    for pair in pairs:
        for name in pair:
            if name != _NO_FILE and (name.startswith("/") or ".." in name.split("/")):
                raise InputError(
                    f"the patch {patch.path} names {name}, which is outside the project's tree: "
                    "make it from the tree's root, as `git diff` does"
                )
    levels = ("-p0", "-p1") if _lacks_prefixes(pairs, root) else ("-p1", "-p0")
    complaints = []
    for level in levels:
        done = _git_apply(root, patch.text, level)
        if done.returncode == 0 or _apply_whatever_the_line_ends(root, patch.text, level):
            return
        complaints.append(done.stderr.strip())
    hint = "Its paths start at the root of the whole tree. Make it again for this version of the project"
    if _git_apply(root, patch.text, levels[0], "--reverse", "--check").returncode == 0:
        hint = "The project has this change already: remove the patch from the matrix"
    lines = [f"the patch {patch.path} does not apply:", *complaints[0].splitlines()[:10], hint]
    raise InputError("\n  ".join(lines))


def _lacks_prefixes(pairs: list[tuple[str, str]], root: Path) -> bool:
    """Whether names start at the root, as from `diff -u x.orig x`, and not with `a/` and `b/`."""
    for pair in pairs:
        folders = {name.rpartition("/")[0].partition("/")[0] for name in pair if name != _NO_FILE}
        if len(folders) != 1 or folders & {"a", "b"} or not (root / folders.pop()).is_dir():
            return False
    return bool(pairs)


def _apply_whatever_the_line_ends(root: Path, text: bytes, level: str) -> bool:
    """Try the patch on files whose line ends differ from its own. They keep theirs."""
    text = text.replace(b"\r\n", b"\n")
    with_crlf = []
    for entry in _git_apply(root, text, level, "--numstat", "-z").stdout.split("\0"):
        file = root / entry.split("\t", 2)[-1]
        if not (file.is_file() and file.resolve().is_relative_to(root.resolve())):
            continue
        content = file.read_bytes()
        if 0 < content.count(b"\r\n") == content.count(b"\n"):
            file.write_bytes(content.replace(b"\r\n", b"\n"))
            with_crlf.append(file)
    done = _git_apply(root, text, level)
    for file in with_crlf:
        if file.is_file() and not file.is_symlink():
            file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    return done.returncode == 0


def _git_apply(root: Path, text: bytes, *flags: str) -> process.Finished:
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        # Inside another repository, git would skip the patch's files without a word.
        "GIT_DIR": os.devnull,
    }
    command = ["git", "apply", "--whitespace=nowarn", *flags]
    patch = text.decode("utf-8", "surrogateescape")
    return process.capture(command, env=env, cwd=root, input=patch, errors="surrogateescape")
