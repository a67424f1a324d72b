"""The GPU test's throw-away environment, made with nothing but an interpreter's own venv and pip."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from wheelforge.support import process
from wheelforge.support.errors import CheckError, InputError, UnavailableError
from wheelforge.support.redaction import redact

_PIP_WITH_PYTHON_OPTION = Version("22.3")  # The first that installs into another environment.
_DESCRIBE = """
import importlib.metadata, json, platform, site, sys, sysconfig
pip = [found.version for found in importlib.metadata.distributions(name="pip")]
threading = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
print(json.dumps([
    "%d.%d%s" % (*sys.version_info[:2], threading),
    platform.python_version(),
    pip[0] if pip else "0",
    [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages(),
]))
"""
# Unlike venv's own switch, this also reaches the packages of an interpreter that is itself in a venv.
_ADD_SITE_PACKAGES = """
import pathlib, sys, sysconfig
lines = ["import site; site.addsitedir(%a)\\n" % folder for folder in sys.argv[1:]]
pathlib.Path(sysconfig.get_path("purelib"), "zz-machine.pth").write_text("".join(lines))
"""
# The machine's own `pytest` would start the machine's Python, and test whatever copy is installed there.
_WRITE_SCRIPTS = """
import importlib.metadata, pathlib, shlex, sys
for package in importlib.metadata.distributions():
    for entry in package.entry_points:
        path = pathlib.Path(sys.executable).parent / entry.name
        if entry.group == "console_scripts" and "/" not in entry.name and not path.exists():
            code = "import sys; sys.argv[0] = %r; del sys.path[0]; import %s as m; sys.exit(m.%s())" % (
                str(path), entry.module, entry.attr)
            path.write_text('#!/bin/sh\\nexec %s "$@"\\n' % shlex.join([sys.executable, "-c", code]))
            path.chmod(0o755)
"""
# Each of these could put other code in the wheel's place, or switch the test's assertions off.
_DROPPED_VARIABLES = (
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONOPTIMIZE",
    "PYTEST_ADDOPTS",
    "PIP_TARGET",
    "PIP_PREFIX",
    "PIP_USER",
)


@dataclass(frozen=True)
class Interpreter:
    """A Python of this machine."""

    path: str
    python: str
    """As a matrix spells it: 3.12 or 3.14t."""
    release: str
    pip: str
    site_packages: list[str]


def find_interpreters(pythons: Iterable[str], named: Sequence[str]) -> dict[str, Interpreter]:
    """Describe the `named` interpreters, by version. Without any, this one and `pythons` on the PATH."""
    found: dict[str, Interpreter] = {}
    on_path = [f"python{python}" for python in pythons]
    for command in named or [sys.executable, *on_path]:
        if interpreter := _describe(command):
            found.setdefault(interpreter.python, interpreter)
        elif named:
            raise InputError(f"--python {command}: not a Python that runs here")
    return found


def _describe(command: str) -> Interpreter | None:
    """Ask an interpreter about itself. None if it does not run."""
    if (path := shutil.which(command)) is None:
        return None
    path = str(Path(path).absolute())
    done = process.capture([path, "-c", _DESCRIBE], env=_environment(), cwd=Path("/"))
    try:
        return Interpreter(path, *json.loads(done.stdout))
    except (ValueError, TypeError):
        return None


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _DROPPED_VARIABLES}


@dataclass(frozen=True)
class Sandbox:
    """A virtual environment and an empty working folder for one test."""

    interpreter: Interpreter
    folder: Path
    log: Callable[[str], None]
    site_packages: bool
    """Whether the interpreter's own packages serve too."""

    @property
    def venv(self) -> Path:
        return self.folder / "env"

    def create(self, wheel: Path) -> None:
        """Make the environment with the wheel alone, so that a copy among the machine's cannot count."""
        options = [] if self._needs_own_pip else ["--without-pip"]
        self._prepare([self.interpreter.path, "-m", "venv", self.venv, *options], "make an environment")
        if self.run([*self._pip_install, "--no-deps", "--no-index", wheel]):
            raise CheckError(f"pip does not install {wheel.name} for {self.interpreter.path}")
        if self.site_packages:
            self._prepare(
                [self._python, "-c", _ADD_SITE_PACKAGES, *self.interpreter.site_packages], "use its packages"
            )

    def install(self, arguments: Sequence[str]) -> None:
        """Run `pip install` for the environment, with the user's index settings."""
        from wheelforge.indexes.run_pip import pip_environment  # It imports the network libraries.

        with pip_environment(self._variables()) as env:
            if self._run([*self._pip_install, *arguments], env):
                raise UnavailableError(
                    f"{self.interpreter.path} could not install what the wheel and its test require"
                )
        if self.site_packages:
            self._prepare([self._python, "-c", _WRITE_SCRIPTS], "use its commands")

    def run(self, command: process.Command, deadline: float | None = None) -> int:
        """Run a command into the log, and return its exit code."""
        return self._run(command, self._variables(), deadline)

    def _variables(self) -> dict[str, str]:
        env = _environment()
        env["VIRTUAL_ENV"] = str(self.venv)
        env["PATH"] = os.pathsep.join([str(self.venv / "bin"), env.get("PATH", os.defpath)])
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        return env

    def _run(self, command: process.Command, env: dict[str, str], deadline: float | None = None) -> int:
        """Run away from the source tree, whose packages would hide the installed ones."""
        cwd = self.folder / "work"
        cwd.mkdir(exist_ok=True)
        return process.stream(
            command, lambda line: self.log(redact(line)), env=env, cwd=cwd, deadline=deadline
        )

    @property
    def _python(self) -> str:
        return str(self.venv / "bin" / "python")

    @property
    def _needs_own_pip(self) -> bool:
        """Whether the interpreter's pip is too old to use. It is quicker, and Debian's venv brings none."""
        return Version(self.interpreter.pip) < _PIP_WITH_PYTHON_OPTION

    @property
    def _pip_install(self) -> list[str]:
        if self._needs_own_pip:
            pip = [self._python, "-m", "pip"]
        else:
            pip = [self.interpreter.path, "-m", "pip", "--python", self._python]
        return [*pip, "install", "--disable-pip-version-check", "--no-input"]

    def _prepare(self, command: process.Command, purpose: str) -> None:
        if self.run(command):
            raise UnavailableError(f"{self.interpreter.path} could not {purpose}")
