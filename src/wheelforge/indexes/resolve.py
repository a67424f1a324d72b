"""From requirements to a lock, with uv: pip would judge markers by this machine, whatever the platform."""

import os
import re
import tempfile
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path

import uv
from packaging.pylock import Pylock

from wheelforge.indexes import machine
from wheelforge.indexes.indexes import Indexes
from wheelforge.indexes.requirements_file import Requirements
from wheelforge.indexes.wanted import WantedWheels
from wheelforge.support import process
from wheelforge.support.errors import InputError, UnavailableError
from wheelforge.support.folders import uv_cache_folder
from wheelforge.support.redaction import redact

_NEEDS_A_BUILD = re.compile(r"Wheels are required for `([\w.-]+)`")
# What the resolution depends on comes from pip's configuration and the file alone.
_LOGIN_VARIABLES = re.compile(r"UV_(?:INDEX_\w+_(?:USERNAME|PASSWORD)|KEYRING_PROVIDER|HTTP_\w+|NATIVE_TLS)")


def resolve(
    requirements: Requirements, wanted: WantedWheels, left_out: Collection[str], source: str
) -> tuple[Pylock, list[str]]:
    """The lock, and the projects that it lacks as they have no wheel. Nothing is built."""
    without_wheel: list[str] = []
    while True:
        done = _compile(requirements, wanted, [*left_out, *without_wheel])
        if done.returncode == 0:
            return Pylock.from_dict(tomllib.loads(done.stdout)), without_wheel
        names = [name for name in _NEEDS_A_BUILD.findall(done.stderr) if name not in without_wheel]
        if not names:
            break
        without_wheel += dict.fromkeys(names)
    message = redact("\n  ".join([f"{source}: cannot be resolved:", *done.stderr.strip().splitlines()[:12]]))
    raise InputError(message) if "No solution found" in done.stderr else UnavailableError(message)


def _compile(requirements: Requirements, wanted: WantedWheels, left_out: Iterable[str]) -> process.Finished:
    indexes = requirements.indexes
    # In files and not on the command line, where others could read a password.
    texts = {
        "requirements.txt": [*indexes.lines(), *(str(line.requirement) for line in requirements.lines)],
        "constraints.txt": [str(line.requirement) for line in requirements.constraints],
        "excludes.txt": list(left_out),
    }
    command = [uv.find_uv_bin(), "--quiet", "--no-config", "pip", "compile", "requirements.txt"]
    command += ["--constraints=constraints.txt", "--excludes=excludes.txt", "--format=pylock.toml"]
    command += ["--no-build", "--no-header", *machine.uv_options(wanted)]
    command.append("--index-strategy=unsafe-best-match")  # pip's way: the best version of all indexes.
    command += [f"--allow-insecure-host={host}" for host in indexes.trusted_hosts]
    if indexes.prereleases:
        command.append("--prerelease=allow")
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in texts.items():
            Path(folder, name).write_text("\n".join(lines), encoding="utf-8")
        return process.capture(command, env=_environment(indexes), cwd=Path(folder))


def _environment(indexes: Indexes) -> dict[str, str]:
    env = {}
    for name, value in os.environ.items():
        if not name.startswith("UV_") or _LOGIN_VARIABLES.fullmatch(name):
            env[name] = value
    env |= {"UV_CACHE_DIR": str(uv_cache_folder()), "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
    env["UV_NO_WRAP"] = "1"  # A line break could part a token from the URL by which it is known.
    if indexes.certificates:
        env["SSL_CERT_FILE"] = indexes.certificates
    return env
