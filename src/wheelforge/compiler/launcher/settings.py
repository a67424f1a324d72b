"""What wheelforge tells the launcher, and the stable names that it gives to folders."""

import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

VARIABLE = "WHEELFORGE_LAUNCHER"
"""Holds the settings, as JSON."""
NESTED = "WHEELFORGE_NESTED"
"""Where this is set, the wrapper scripts run the real compiler, and not the launcher."""

# The stable names of CUDA_HOME, the copy of the source, and the build environment's packages.
KIT = "/toolchain/0"
PROJECT = "/project"
SITE_PACKAGES = "/site-packages"
# Those of the environment that the build may install into, its temporary folder, and one call's.
OVERLAY = "/venv"
BUILD = "/build"
SCRATCH = "/scratch"
MOVING = (PROJECT, OVERLAY, BUILD, SCRATCH)
"""The folders that may have another real path in each build."""

Module = dict[str, list[str]]
"""The `files`, `kernels` and `targets` of a module of the matrix."""


class LauncherSettings:
    """The settings of one build, and the source of the present call.

    This is not a dataclass: importing that module would add a third to the start of every compiler call.
    """

    store: str | None = None
    """The compiler cache; None to compile everything."""
    journal: str
    slots: str
    """The folder of the job slots."""
    jobs: int
    toolchain: str
    """A hash that changes with any compiler."""
    folders: dict[str, str]
    """Real folders, which differ between cells and machines, and the name that each goes by."""
    force_targets = False
    stop_early = False
    """Whether a kernel that lacks one of the cell's targets is certain to fail the check."""
    modules: dict[str, Module]
    """By name, the modules without `sources` whose targets are not the cell's."""
    source_modules: Sequence[Sequence[str]] = ()
    """For each module with `sources`: its name, the variable that holds its targets, and its globs."""
    share: Sequence[str] | None = None
    """In a part: the names of the CUDA files to compile. None in an ordinary build."""
    profile = False
    long_files: Sequence[str] = ()
    """The sources whose steps get a job slot before others."""
    seeks_headers = False
    """In `tune`: whether to try each source with lighter headers."""
    patched_sources: Sequence[str] = ()
    """In `tune`: the sources that its patch affects."""
    passed: Sequence[str] = ()
    """The names of the variables in `pass-env`."""
    source: str | None = None
    """The stable name of the source that this call is compiling."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    @classmethod
    def load(cls) -> "LauncherSettings | None":
        """Read the settings from the environment. None if no build is running."""
        if VARIABLE not in os.environ:
            # A caller may have cleared wheelforge's variables.
            for name, value in environment_with(VARIABLE).items():
                if name.startswith("WHEELFORGE_") or name in ("PATH", "TMPDIR", "SOURCE_DATE_EPOCH"):
                    os.environ.setdefault(name, value)
        return cls(**json.loads(os.environ[VARIABLE])) if VARIABLE in os.environ else None

    def with_folder(self, real: Path, name: str) -> "LauncherSettings":
        """Return a copy in which one more folder has a stable name."""
        fields = {field: value for field, value in vars(self).items() if not field.startswith("_")}
        fields["folders"] = {**self.folders, str(real): name}
        return LauncherSettings(**fields)

    def real_folder(self, name: str) -> Path | None:
        """Return the folder that has this stable name, if there is one."""
        for real, stable_name in self.folders.items():
            if stable_name == name:
                return Path(real)
        return None

    def stable(self, text: str) -> str:
        """Replace each real folder in the text with its stable name."""
        return self._pattern.sub(lambda found: self._names[found[0]], text)

    def stable_path(self, path: str) -> str:
        """Return the absolute path, with its folder called by its stable name."""
        return self.stable(os.path.abspath(path))  # noqa: PTH100 (resolve would follow links into our folders)

    def installed_name(self, file: str) -> str | None:
        """Return the stable name of a file in one of the known folders, and None for any other file."""
        path = os.path.normpath(file)
        if self._pattern.match(path):
            return self.stable(path)
        return None

    def in_toolchain(self, file: str) -> bool:
        """Whether the file is the toolchain's, so that the lock fixes its content."""
        return (self.installed_name(file) or "").startswith("/toolchain/")

    def prefix_maps(self) -> list[str]:
        """Return gcc's flags that keep the real folders out of `__FILE__` and debug data."""
        return [f"-ffile-prefix-map={real}={name}" for real, name in self._names.items()]

    @cached_property
    def moving_folders(self) -> dict[str, str]:
        """The stable name of each folder that has a real path of its own in this build, the longest first."""
        return {real: name for real, name in reversed(self._names.items()) if name in MOVING and real != name}

    @cached_property
    def _names(self) -> dict[str, str]:
        """The stable name of each folder. The longest is last, since gcc tries the last prefix map first."""
        folders = dict(self.folders)
        # Build backends compile in a temporary folder with a random name.
        temporary = Path(os.environ.get("TMPDIR", "/tmp"))
        if temporary in Path.cwd().parents:
            build_folder = temporary / Path.cwd().relative_to(temporary).parts[0]
            folders.setdefault(str(build_folder), BUILD)
        return {real: folders[real] for real in sorted(folders, key=len)}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(re.escape(real) + r"(?![\w.-])" for real in reversed(self._names)))


def environment_with(name: str) -> dict[str, str]:
    """Return this process's variables, or those of the nearest caller that has the variable `name`.

    A caller such as `env -i` or SCons may have cleared it.
    """
    variables = dict(os.environ)
    process = Path("/proc", str(os.getppid()))
    try:
        while name not in variables:
            entries = os.fsdecode((process / "environ").read_bytes()).split("\0")
            variables = dict(entry.split("=", 1) for entry in entries if "=" in entry)
            parent_id = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            process = Path("/proc", parent_id.decode())
    except OSError:  # There is no further caller.
        return {}
    return variables
