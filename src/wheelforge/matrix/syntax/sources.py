"""Parsers of the values under `project`. Each raises InputError with the text `cause: hint`."""

import posixpath
import re

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelforge.plan.source import GitSource, PypiSource
from wheelforge.support.errors import InputError

_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<login>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)")
_SCHEMES = ("https", "http", "ssh", "git", "file")
_HOST = re.compile(r"(\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]+)?")
_SCP_ADDRESS = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*:[^:@-][^@]*")
_BAD_REF = re.compile(r"^[-+/.]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|[/.]$")
_RELEASE = re.compile(r"([A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?) *== *(\S+)", re.ASCII)


def git_source(url: str, ref: str | None = None) -> GitSource:
    """Parse a git URL. No message repeats it: in a malformed one, a token cannot be told from the rest."""
    url = url.strip().removeprefix("git+")
    ref = None if ref is None else git_ref(ref)
    if url.startswith("-") or not url.isprintable():
        raise InputError("this is not a git URL: write one such as https://example.org/ops.git")
    found = _URL.fullmatch(url)
    if found is None:
        source = GitSource(url, ref)
        if not (source.is_path or _SCP_ADDRESS.fullmatch(url)):
            raise InputError("this is not a git URL: write https://HOST/PATH, USER@HOST:PATH or a folder")
        return source
    scheme = found["scheme"].lower()
    login = found["login"] or ""
    if scheme not in _SCHEMES:
        raise InputError(f"git is not fetched over {scheme}: use one of {', '.join(_SCHEMES)}")
    if scheme == "file":
        return GitSource(f"file://{found['path']}", ref)
    if not _HOST.fullmatch(found["host"]) or re.search(r"[@?#\s]", found["path"]):
        raise InputError(
            "this is not the plain URL of a repository: give a branch, tag or commit as ref, and a folder "
            "as subdirectory. In a password, write / as %2F"
        )
    if scheme in ("https", "http"):
        return GitSource(f"{scheme}://{found['host']}{found['path']}", ref, login)
    if ":" in login or login.startswith("-"):
        raise InputError(f"git takes no such login over {scheme}: write the user's name alone, and use a key")
    user = f"{login}@" if login else ""
    return GitSource(f"{scheme}://{user}{found['host']}{found['path']}", ref)


def git_ref(text: str) -> str:
    ref = text.strip()
    if not ref or _BAD_REF.search(ref):
        raise InputError(f"{text!r} is not a branch, tag or commit: write one such as main or v1.2.0")
    return ref


def pypi_source(text: str) -> PypiSource:
    error = InputError(f"{text!r} is not one release: write NAME==VERSION, as in gsplat==1.5.3")
    found = _RELEASE.fullmatch(text.strip())
    if found is None:
        raise error
    try:
        return PypiSource(canonicalize_name(found[1]), str(Version(found[2])))
    except InvalidVersion:
        raise error from None


def subdirectory(text: str) -> str:
    """Parse the path of a folder in the project's tree. That of the root is empty."""
    path = posixpath.normpath(text.strip())
    if path.startswith("/") or path.split("/")[0] == "..":
        raise InputError(f"{text!r} is outside the project's tree: name a folder in it, as in bindings/torch")
    return "" if path == "." else path
