"""Reading an sdist that holds only Python code, and so can have no kernels. None of its code runs."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from wheelforge.cuda.libraries import is_named_for_gpus
from wheelforge.wheel.contents import Headers
from wheelforge.wheel.name import escape

# Sources in a compiled language, what builds them, and binaries, also in archives.
_NATIVE = re.compile(
    r"\.(?:c|cc|cpp|cxx|c\+\+|cu|cuh|h|hpp|hip|pyx|rs|go|zig|f|f[0-9]{2}|m|mm|s|asm|ptx|cubin|fatbin"
    r"|so(?:\.[0-9]+)*|a|o|dll|pyd|lib|exe|dylib|whl|zip|tar|tgz|gz|xz|bz2|zst)(?:\.in)?$"
    r"|(?:^|/)(?:cmakelists\.txt|meson\.build|cargo\.toml|\.gitmodules)$"
)
_BINARY_STARTS = (b"\x7fELF", b"MZ\x90\0", b"!<arch>\n", b"\x50\xed\x55\xba")
_EXTENSION_CALL = re.compile(
    rb"\b(?:ext_modules|cffi_modules|rust_extensions|build_ext)\b|bdist_wheel['\"] *[:\]]"
)
_MAX_TEXT = 2**22
_MAX_UNPACKED = 2**29


@dataclass(frozen=True)
class PureSdist:
    """What an sdist without native code says of itself."""

    name: str
    version: Version
    requires: tuple[str, ...]
    extras: tuple[str, ...]

    def write_stand_in(self, folder: Path) -> Path:
        """Write a wheel with this metadata and no files, by which uv can resolve the project unbuilt."""
        stem = f"{escape(self.name)}-{self.version}"
        headers = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        headers += [f"Requires-Dist: {line}" for line in self.requires]
        headers += [f"Provides-Extra: {extra}" for extra in self.extras]
        path = folder / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(headers) + "\n")
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        return path


def read_pure_sdist(path: Path, name: str, version: Version) -> PureSdist | None:
    """Read an sdist. None if it is damaged, or if its wheel may hold native code.

    Some sdists fetch a wheel from elsewhere when they are built. They have no package of their own, a
    `setup.py` that takes over the build, or a name that speaks of GPUs.
    """
    if is_named_for_gpus(name):
        return None
    texts = {}
    has_python = False
    unpacked = 0
    try:
        for member, size, file in _members(path):
            unpacked += size
            if unpacked > _MAX_UNPACKED or _NATIVE.search(member.lower()):
                return None
            content = file.read(_MAX_TEXT)
            if content.startswith(_BINARY_STARTS):
                return None
            if member in ("PKG-INFO", "setup.py") or _is_own_requires(member, name):
                texts[PurePosixPath(member).name] = content
            has_python |= member.endswith(".py") and member != "setup.py"
        if not has_python or "PKG-INFO" not in texts or _EXTENSION_CALL.search(texts.get("setup.py", b"")):
            return None
        headers = Headers.parse(texts["PKG-INFO"])
        lines = headers.all("Requires-Dist") or _egg_requirements(texts.get("requires.txt", b"").decode())
        requirements = [Requirement(line) for line in lines]
    except (
        OSError,
        EOFError,
        UnicodeError,
        zlib.error,
        tarfile.TarError,
        zipfile.BadZipFile,
        InvalidRequirement,
    ):
        return None
    if any(requirement.url for requirement in requirements):
        return None  # uv would have to fetch what that names.
    return PureSdist(name, version, tuple(map(str, requirements)), headers.all("Provides-Extra"))


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield each file's name below the top folder, its size and its content."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                with archive.open(info) as file:
                    yield info.filename.partition("/")[2], info.file_size, file
        return
    with tarfile.open(path) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name.partition("/")[2], member.size, content


def _egg_requirements(text: str) -> list[str]:
    """Turn setuptools' `requires.txt`, whose sections are `[extra:marker]`, into requirements."""
    lines = []
    conditions: list[str] = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            conditions = [f"({marker})"] if marker else []
            conditions += [f'extra == "{extra}"'] if extra else []
        else:
            lines.append(f"{line}; {' and '.join(conditions)}" if conditions else line)
    return lines


def _is_own_requires(member: str, project: str) -> bool:
    path = PurePosixPath(member)
    return path.name == "requires.txt" and escape(path.parent.name) == escape(f"{project}.egg-info")
