"""Finding the folders in which an environment's Python looks for packages."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from wheelforge.support.errors import InputError

_VERSION = re.compile(r"3\.[0-9]+t?")
_INTERPRETER = re.compile(r"(?:python|pypy)[0-9.]*[tw]?(?:\.exe)?", re.IGNORECASE)
_WINDOWS_RUNTIME = re.compile(r"python(3[0-9]+t?)\.dll", re.IGNORECASE)
_MOST_LINKS = 40
_WHAT_TO_GIVE = "Give a virtual or conda environment, its Python, or a site-packages folder"


@dataclass(frozen=True)
class SiteFolders:
    """An environment's site-packages folders, and the conda prefixes that they belong to."""

    sites: tuple[Path, ...]
    """In the order of `sys.path`."""
    conda_prefixes: tuple[Path, ...] = ()


def site_folders_of(argument: str) -> SiteFolders:
    """Find the folders of what `--env` names: an environment, an interpreter or site-packages itself."""
    path = _existing(argument)
    if not path.is_dir():
        return _of_interpreter(path)
    if folders := _of_prefix(path, version=None):
        return folders
    if path.name in ("site-packages", "dist-packages") or any(path.glob("*.*-info")):
        return SiteFolders((path,))
    raise InputError(f"{argument}: no Python packages are installed there. {_WHAT_TO_GIVE}")


def _existing(argument: str) -> Path:
    found = argument if os.path.lexists(argument) else shutil.which(argument)
    if not found:
        raise InputError(f"{argument}: no such environment or interpreter. {_WHAT_TO_GIVE}")
    # Links stay: a virtual environment's Python is a link to another.
    return Path(os.path.abspath(found))  # noqa: PTH100


def _of_interpreter(path: Path) -> SiteFolders:
    if not _INTERPRETER.fullmatch(path.name):
        raise InputError(f"{path}: not a Python interpreter. {_WHAT_TO_GIVE}")
    program = path
    for _ in range(_MOST_LINKS):
        if (_prefix_of(program) / "pyvenv.cfg").exists() or not program.is_symlink():
            break
        program = program.parent.resolve() / program.readlink()
    version = _VERSION.search(program.name)
    if folders := _of_prefix(_prefix_of(program), version[0] if version else None):
        return folders
    raise InputError(
        f"{path}: no packages lie beside it, as with a shim of pyenv, and wheelforge does not run it.\n"
        f"Give the folder that this prints: {path} -c 'import sys; print(sys.prefix)'"
    )


def _prefix_of(program: Path) -> Path:
    folder = program.parent.resolve()
    return folder.parent if folder.name in ("bin", "Scripts") else folder


def _of_prefix(prefix: Path, version: str | None) -> SiteFolders | None:
    """Find the folders of a virtual environment or an installation. None if it is neither."""
    settings = _virtual_settings(prefix)
    if settings is None:
        return _of_installation(prefix, version)
    # A virtual environment that was made again over an older one keeps that one's folder.
    stated = _VERSION.match(settings.get("version") or settings.get("version_info", ""))
    version = (stated[0] if stated else None) or _only_version(prefix)
    sites = _sites_below(prefix, version)
    if settings.get("include-system-site-packages", "").lower() != "true":
        return SiteFolders(sites, _conda(prefix)) if sites else None
    home = Path(settings.get("home", ""))
    base = _of_installation(_prefix_of(home / "python"), version) if home.is_absolute() else None
    if base is None:
        raise InputError(
            f"{prefix}: it includes the system's site-packages, but its Python in {home} is gone. "
            "To check its own packages alone, give its site-packages folder"
        )
    return SiteFolders((*sites, *base.sites), base.conda_prefixes)


def _of_installation(prefix: Path, version: str | None) -> SiteFolders | None:
    """Find the folders of a Python installation, with the user's own site-packages first."""
    version = version or _only_version(prefix)
    sites = _sites_below(prefix, version)
    if prefix == Path("/usr"):  # There, pip installs below /usr/local.
        sites = (*_sites_below(prefix / "local", version), *sites)
    if not sites and not _conda(prefix):
        return None
    if not os.environ.get("PYTHONNOUSERSITE"):
        sites = (*_user_sites(prefix, version), *sites)
    return SiteFolders(tuple(dict.fromkeys(sites)), _conda(prefix))


def _user_sites(prefix: Path, version: str | None) -> tuple[Path, ...]:
    """Find the site-packages of `pip install --user`."""
    chosen = os.environ.get("PYTHONUSERBASE")
    for path in sorted(prefix.glob("python3*.dll")):
        if runtime := _WINDOWS_RUNTIME.fullmatch(path.name):
            base = Path(chosen) if chosen else Path(os.environ.get("APPDATA") or Path.home(), "Python")
            return tuple(site.resolve() for site in base.glob(f"Python{runtime[1]}/site-packages"))
    return _sites_below(Path(chosen or Path.home() / ".local"), version) if version else ()


def _virtual_settings(prefix: Path) -> dict[str, str] | None:
    """Read `pyvenv.cfg`. None if this is no virtual environment."""
    path = prefix / "pyvenv.cfg"
    if not path.is_file():
        return None
    settings = {}
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        key, _, value = line.partition("=")
        settings[key.strip().lower()] = value.strip()
    return settings


def _only_version(prefix: Path) -> str | None:
    """Return the one Python version that has packages below the prefix. Several are an error."""
    versions = set()
    for site in prefix.glob("lib*/p*3.*/*-packages"):
        # conda links python3.1 to python3.12.
        if found := _VERSION.search(site.parent.resolve().name):
            versions.add(found[0])
    if len(versions) > 1:
        raise InputError(
            f"{prefix}: it has packages for Python {' and '.join(sorted(versions))}. "
            f"Give one interpreter, such as {prefix / 'bin' / f'python{max(versions)}'}"
        )
    return min(versions, default=None)


def _sites_below(prefix: Path, version: str | None) -> tuple[Path, ...]:
    patterns = [
        f"lib*/p*{version}/*-packages",
        f"lib*/p*{version}t/*-packages",  # pyvenv.cfg does not say whether it is free-threaded.
        "lib/python3/dist-packages",
        "Lib/site-packages",
    ]
    sites = []
    for pattern in patterns:
        sites += [site.resolve() for site in sorted(prefix.glob(pattern))]
    return tuple(dict.fromkeys(sites))


def _conda(prefix: Path) -> tuple[Path, ...]:
    return (prefix.resolve(),) if (prefix / "conda-meta").is_dir() else ()
