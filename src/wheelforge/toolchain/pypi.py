"""Resolving and installing Python requirements on the host, with uv."""

import os
import re
import tempfile
import tomllib
import zlib
from collections.abc import Sequence
from pathlib import Path

import uv

from wheelforge import process
from wheelforge.digest import digest
from wheelforge.errors import UnavailableError
from wheelforge.folders import cache_folder
from wheelforge.redaction import redact
from wheelforge.toolchain.conda import host_platform
from wheelforge.toolchain.store import ensure_folder

Pins = dict[str, list[str]]
"""`name==version`, and the SHA-256 of each of its files."""

_HOST_VARIABLES = re.compile(r"UV_.*|SSL_CERT_.*|.*_PROXY|NETRC|HOME|PATH|XDG_.*|TMPDIR", re.IGNORECASE)
_PIP_VARIABLES = {"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}


def resolve(requires: Sequence[str], python: Path, cpu: str, index: str | None = None) -> Pins:
    """Pin the requirements for the Python's version on that CPU. `index` is asked before the usual one."""
    command = [
        "pip",
        "compile",
        "-",
        "--format=pylock.toml",
        "--generate-hashes",
        "--refresh",
        *_target(python, cpu),
    ]
    done = _uv(command, index, "\n".join(requires))
    if done.returncode:
        raise _failure(f"cannot resolve {', '.join(requires)}", done)
    return {
        f"{package['name']}=={package['version']}": sorted(
            file["hashes"]["sha256"]
            for file in [*package.get("wheels", []), package.get("sdist", {})]
            if "sha256" in file.get("hashes", {})
        )
        for package in tomllib.loads(done.stdout).get("packages", [])
        # A requirement with an address of its own is pinned by that address.
        if "wheels" in package or "sdist" in package
    }


def pinned_version(pins: Pins, pattern: str) -> str | None:
    """The version of the distribution whose name matches the regular expression."""
    return next(
        (pin.partition("==")[2] for pin in pins if re.fullmatch(pattern, pin.partition("==")[0])), None
    )


def create_venv(folder: Path, python: Path) -> None:
    done = _uv(["venv", "--allow-existing", "--no-project", f"--python={python}", str(folder)])
    if done.returncode:
        raise _failure(f"cannot make a virtual environment in {folder}", done)


def install(venv: Path, requires: Sequence[str], pins: Pins, index: str | None, *flags: str) -> None:
    """Install what the requirements need, at the pinned versions. Uses the network only if it must."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        for pin, hashes in pins.items():
            constraints.write(" ".join([pin, *(f"--hash=sha256:{value}" for value in hashes)]) + "\n")
        constraints.flush()
        command = ["pip", "install", f"--constraints={constraints.name}", *flags]
        command += _target(venv / "bin" / "python", host_platform())
        if _uv([*command, "--offline", "--", *requires], index).returncode:
            done = _uv([*command, "--", *requires], index)
            if done.returncode:
                raise _failure(f"cannot install {', '.join(Path(word).name for word in requires)}", done)


def shared_venv(python: Path, requires: Sequence[str], pins: Pins, index: str | None = None) -> Path:
    """A virtual environment that builds read and never write."""

    def fill(folder: Path) -> None:
        create_venv(folder, python)
        install(folder, requires, pins, index, "--compile-bytecode")
        tell_headers_apart(site_packages(folder))

    return ensure_folder(cache_folder() / "environments" / digest(python, sorted(requires), pins)[:16], fill)


def tell_headers_apart(site: Path) -> None:
    """Give each header a time of its own.

    Under `#pragma once`, gcc takes files of equal content and time for one. torch has such twins, so the
    preprocessed text, and with it the cache's key, would depend on which were unpacked in the same second.
    """
    for path in site.rglob("*"):
        if path.suffix in (".h", ".hpp", ".cuh") and not path.is_symlink():
            seconds = 10**9 + zlib.crc32(bytes(path.relative_to(site))) % 2**28
            os.utime(path, (seconds, seconds))


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"))


def _target(python: Path, cpu: str) -> list[str]:
    return [f"--python={python}", f"--python-platform={cpu}-manylinux_2_28"]


def _uv(words: Sequence[str], index: str | None = None, text: str = "") -> process.Finished:
    env = {ours: os.environ[theirs] for theirs, ours in _PIP_VARIABLES.items() if theirs in os.environ}
    env |= {name: value for name, value in os.environ.items() if _HOST_VARIABLES.fullmatch(name)}
    env |= {"UV_CACHE_DIR": str(cache_folder() / "wheels"), "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
    if index:
        # In the environment and not on the command line, where others could read its password.
        env |= {
            "UV_INDEX": f"{index} {env.get('UV_INDEX', '')}".strip(),
            "UV_INDEX_STRATEGY": "unsafe-first-match",
        }
    # Run outside the user's project, whose own uv settings are for its development.
    return process.capture([uv.find_uv_bin(), "--quiet", *words], env=env, cwd=Path("/"), input=text)


def _failure(what: str, done: process.Finished) -> UnavailableError:
    lines = done.stderr.strip().splitlines()[:12]
    return UnavailableError(redact("\n  ".join([f"{what}:", *lines])))
