"""Finding the login for a URL. A login goes to no other server than the one that it was given for."""

import functools
import os
import posixpath
import re
import sys
import time
from collections.abc import Sequence
from urllib.parse import SplitResult, quote, urlsplit

from requests.utils import get_netrc_auth

from wheelforge.support import process
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.http import login_in

_DEFAULT_PORTS = {"http": 80, "https": 443}
_KEYRING_COMMANDS = {"subprocess": ("keyring",), "import": (sys.executable, "-P", "-m", "keyring")}
_KEYRING_SECONDS = 300  # A token from a keyring may expire within a long build.


def with_login(url: str, known_urls: Sequence[str], keyring: str | None) -> str:
    """Return the URL with a login: its own, that of a known URL of its server, netrc's, or the keyring's.

    A user name without a password selects an entry of netrc or the keyring. Without one, it is a token.
    """
    if split_url(url).scheme not in _DEFAULT_PORTS:
        return url
    same_server = [known for known in known_urls if _server(known) == _server(url)]
    # One server may have several indexes, each with its own login.
    same_server.sort(key=lambda known: _shared_path_length(known, url), reverse=True)
    logins = filter(any, map(login_in, (url, *same_server)))
    user, password = next(logins, ("", ""))
    if password:
        return _with(url, user, password)
    stored = get_netrc_auth(url)
    if stored and user in ("", stored[0]):
        return _with(url, *stored)
    if keyring:
        period = int(time.monotonic() // _KEYRING_SECONDS)
        index_urls = [without_login(known) for known in same_server[:1]]
        for service in (*index_urls, urlsplit(without_login(url)).netloc):
            if stored := _ask_keyring(_KEYRING_COMMANDS[keyring], service, user, period):
                return _with(url, *stored)
    return _with(url, user, "") if user else url


def named_login(name: str, url: str) -> str:
    """Return the URL of a named index with the login from UV_INDEX_NAME_USERNAME and _PASSWORD, if any."""
    prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
    own_user, own_password = login_in(url)
    user = os.environ.get(f"{prefix}_USERNAME", "")
    password = os.environ.get(f"{prefix}_PASSWORD", "")
    if own_password or not (user or password) or url.startswith("file:"):
        return url
    return _with(url, user or own_user, password)


def split_url(url: str) -> SplitResult:
    """Parse a URL. If it is malformed, the error does not quote it, since its login could not be masked."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # This is where a port is validated.
    except ValueError:
        raise InputError(
            "the URL of a package index has a malformed host or port. "
            "In its login, write characters such as / # ? [ in percent-encoding"
        ) from None
    return parts


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _server(url: str) -> tuple[str, str | None, int | None]:
    parts = split_url(url)
    return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)


def _shared_path_length(*urls: str) -> int:
    return len(posixpath.commonpath([urlsplit(url).path or "/" for url in urls]))


def _with(url: str, user: str, password: str) -> str:
    parts = urlsplit(without_login(url))
    login = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "")
    return parts._replace(netloc=f"{login}@{parts.netloc}").geturl()


@functools.lru_cache(maxsize=64)
def _ask_keyring(command: tuple[str, ...], service: str, user: str, period: int) -> tuple[str, str] | None:
    """Return the keyring's user and password for a URL or host. The answer is remembered for one `period`."""
    arguments = ["get", service, user] if user else ["get", service, "--mode", "creds"]
    try:
        # The user name may be a token.
        done = process.capture([*command, *arguments], env=os.environ, secrets=[user])
    except UnavailableError:
        return None  # As in pip and uv, a keyring that is not installed has no logins.
    if done.returncode or not done.stdout.strip():
        return None
    lines = done.stdout.splitlines()
    return user or lines[0], lines[-1]
