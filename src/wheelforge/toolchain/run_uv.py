"""Running uv with the user's indexes and logins."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import uv

from wheelforge.support import process, waiting
from wheelforge.support.errors import UnavailableError
from wheelforge.support.folders import uv_cache_folder
from wheelforge.support.redaction import redact

_HOST_VARIABLES = re.compile(r"UV_.*|SSL_CERT_.*|.*_PROXY|HOME|PATH|XDG_.*|TMPDIR", re.IGNORECASE)
_PIP_VARIABLES = {"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}


def run_uv(words: Sequence[str], first_index: str | None = None) -> process.Finished:
    """`first_index` is asked before the usual ones."""
    command = [uv.find_uv_bin(), "--quiet", *words]
    # Run outside the user's project, whose own uv settings are for its development.
    return waiting.capture(command, env=_environment(first_index), cwd=Path("/"))


def failure(what: str, done: process.Finished) -> UnavailableError:
    lines = done.stderr.strip().splitlines()[:12]
    return UnavailableError(redact("\n  ".join([f"{what}:", *lines])))


def _environment(first_index: str | None) -> dict[str, str]:
    env = {}
    for pip_name, uv_name in _PIP_VARIABLES.items():
        if pip_name in os.environ:
            env[uv_name] = os.environ[pip_name]
    for name, value in os.environ.items():
        if _HOST_VARIABLES.fullmatch(name):
            env[name] = value
    env |= {"UV_CACHE_DIR": str(uv_cache_folder()), "UV_PYTHON_DOWNLOADS": "never"}
    env["NO_COLOR"] = "1"
    env["UV_NO_WRAP"] = "1"  # A line break could part a token from the URL by which it is known.
    env.pop("UV_NO_SOURCES", None)  # It would take torch from the usual index.
    if netrc := os.environ.get("NETRC"):
        env["NETRC"] = str(Path(netrc).expanduser().absolute())
    if first_index:
        # In the environment and not on the command line, where others could read its password.
        env["UV_INDEX"] = f"{first_index} {env.get('UV_INDEX', '')}".strip()
        env["UV_INDEX_STRATEGY"] = "unsafe-first-match"
    return env
