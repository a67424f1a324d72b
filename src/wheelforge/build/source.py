"""The project's files: which belong to it, their hash, and the clean copy that cells are built from."""

import dataclasses
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelforge import process
from wheelforge.build import git
from wheelforge.build.manifest import SUFFIX
from wheelforge.digest import digest, file_digest
from wheelforge.errors import InputError
from wheelforge.folders import cache_folder
from wheelforge.matrix.cell import Plan
from wheelforge.toolchain.lock import lock_path
from wheelforge.toolchain.store import ensure_folder

MAX_SDIST_SIZE = 16 * 2**30
_EARLIEST_ZIP_TIME = 315532800
# setuptools packs what it finds here, even if git tracks it.
_OLD_BUILD = re.compile(r"build/(lib|temp|bdist)([./]|$)")
_UNTRACKED_DEBRIS = re.compile(
    r"^(build|_skbuild|dist)(/|$)"
    r"|(^|/)(__pycache__|\.git|\.nox|\.tox|\.\w+_cache|\.hypothesis|[^/]+\.egg-info)(/|$)"
    r"|\.(pyc|o|part|(abi3|cpython-[\w-]+)\.so)$"
)
_MARKS_OF_GENERATED_FOLDERS = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG")


@dataclass(frozen=True)
class Source:
    folder: Path
    files: dict[str, str]
    """For each relative name, its hash and kind."""
    repository: git.Repository | None

    @property
    def digest(self) -> str:
        return digest(self.files)

    @property
    def epoch(self) -> int:
        """The time that builds take for now, so that they can be repeated."""
        given = os.environ.get("SOURCE_DATE_EPOCH", "")
        return max(
            int(given) if given.isdecimal() else self.repository.time if self.repository else 0,
            _EARLIEST_ZIP_TIME,
        )

    @property
    def subfolder(self) -> Path:
        """Where the project lies in its copy, which starts at the repository's root."""
        return self.folder.relative_to(self.repository.root) if self.repository else Path()


def source_digest(plan: Plan, output: Path) -> str:
    return read_source(plan, output).digest


def read_source(plan: Plan, output: Path) -> Source:
    project = plan.project.resolve()
    if project.is_file():
        folder = _unpacked(project)
        names = [name for name in _walk(folder, "", set()) if not _OLD_BUILD.match(name)]
        return Source(folder, {name: _describe(folder, name) for name in names}, None)
    if not any((project / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise InputError(f"{project} has no pyproject.toml or setup.py: set `project:` in {plan.path}")
    ours = {plan.path.resolve(), lock_path(plan.path).resolve(), output.resolve(), cache_folder()} - {project}
    repository = git.find_repository(project)
    found = (
        _listed_by_git(project, "", ours)
        if repository
        else _without_debris(_walk(project, "", ours, tidy=True))
    )
    names = [name for name in found if not _OLD_BUILD.match(name) and not _is_result(project / name)]
    files = {name: _describe(project, name) for name in names}
    if repository:
        added = [
            name for name in repository.added if os.path.relpath(repository.root / name, project) in files
        ]
        repository = dataclasses.replace(repository, added=tuple(added))
    return Source(project, files, repository)


def copy_source(source: Source, copy: Path) -> None:
    """Write exactly the files that were hashed, with git's metadata where there is any."""
    if source.repository:
        git.copy_repository(source.repository, copy, {str(source.subfolder / name) for name in source.files})
    project = copy / source.subfolder
    for name, description in source.files.items():
        process.raise_if_stopping()
        target = project / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if description.startswith("link"):
            target.symlink_to((source.folder / name).readlink())
            continue
        shutil.copyfile(source.folder / name, target)
        target.chmod(0o755 if description.startswith("program") else 0o644)
        os.utime(target, (source.epoch, source.epoch))
        if _describe(project, name) != description:
            raise InputError(f"{source.folder / name} changed while the build was starting: run it again")


def _listed_by_git(project: Path, below: str, ours: set[Path]) -> Iterator[str]:
    tracked, untracked = git.list_files(project / below)
    generated = {
        name.rpartition("/")[0] for name in untracked if Path(name).name in _MARKS_OF_GENERATED_FOLDERS
    }
    kept = [name for name in untracked if not any(name.startswith(f"{folder}/") for folder in generated)]
    for name in (*tracked, *_without_debris(iter(kept))):
        path = project / below / name
        if not os.path.lexists(path) or not ours.isdisjoint((path, *path.parents)):
            continue
        if _is_link_within(project, path) or path.is_file():
            yield below + name
        elif (path / ".git").exists():
            yield from _listed_by_git(project, f"{below}{name}/", ours)
        elif path.is_dir():
            yield from _without_debris(_walk(project, f"{below}{name}/", ours, tidy=True))


def _walk(project: Path, below: str, ours: set[Path], tidy: bool = False) -> Iterator[str]:
    for path in sorted((project / below).iterdir()):
        name = below + path.name
        if path in ours:
            continue
        if _is_link_within(project, path) or path.is_file():
            yield name
        elif path.is_dir():
            if path.is_symlink() and path.resolve() in {parent.resolve() for parent in path.parents}:
                raise InputError(f"{path} is a link to a folder that holds it")
            generated = any((path / mark).exists() for mark in _MARKS_OF_GENERATED_FOLDERS)
            if not (tidy and (generated or _UNTRACKED_DEBRIS.search(name))):
                yield from _walk(project, f"{name}/", ours, tidy)


def _without_debris(names: Iterator[str]) -> Iterator[str]:
    return (name for name in names if not _UNTRACKED_DEBRIS.search(name))


def _is_result(path: Path) -> bool:
    """A wheel that wheelforge made, or its manifest, in an output folder of another run."""
    return path.name.endswith(SUFFIX) or (
        path.suffix == ".whl" and path.with_name(path.name + SUFFIX).exists()
    )


def _is_link_within(project: Path, path: Path) -> bool:
    """Other links are followed: what they lead to is not in the copy, and must count in the hash."""
    return path.is_symlink() and not path.readlink().is_absolute() and path.resolve().is_relative_to(project)


def _describe(project: Path, name: str) -> str:
    path = project / name
    if _is_link_within(project, path):
        return f"link {path.readlink()}"
    return f"{'program' if path.stat().st_mode & 0o100 else 'file'} {file_digest(path)}"


def _unpacked(sdist: Path) -> Path:
    def fill(folder: Path) -> None:
        try:
            if sdist.suffix == ".zip":
                with zipfile.ZipFile(sdist) as zipped:
                    _check_size(sdist, sum(member.file_size for member in zipped.infolist()))
                    zipped.extractall(folder / "files")
            else:
                with tarfile.open(sdist) as archive:
                    size = 0
                    for member in archive:
                        size += member.size
                        _check_size(sdist, size)
                        archive.extract(member, folder / "files", filter="data")
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise InputError(
                f"{sdist} is not an sdist that can be unpacked: {str(error).splitlines()[0]}"
            ) from None

    files = ensure_folder(cache_folder() / "environments" / file_digest(sdist)[:16], fill) / "files"
    roots = {path.parent for name in ("pyproject.toml", "setup.py") for path in files.glob(f"*/{name}")}
    if len(roots) != 1:
        raise InputError(f"{sdist} is not an sdist: it needs one top folder with pyproject.toml or setup.py")
    return roots.pop()


def _check_size(sdist: Path, size: int) -> None:
    if size > MAX_SDIST_SIZE:
        raise InputError(f"{sdist} unpacks to more than {MAX_SDIST_SIZE >> 30} GiB")
