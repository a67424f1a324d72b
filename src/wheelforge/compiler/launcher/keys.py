"""What every key holds besides a step's own inputs: the toolchain, the program and the variables."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from .settings import KIT, NESTED, Settings

# A step that may be cached is given these variables and no others, so no other can reach its output.
_KEYED_VARIABLE = re.compile(r"LANG|LC_\w+|LD_LIBRARY_PATH|(GCC|NVVM|LIBNVVM|NV_NVVM|CICC|PTXAS|EDG)\w*")
_PLUMBING_VARIABLES = ("PATH", "TMPDIR", NESTED)


def make_key(parts: Iterable[str | bytes]) -> str:
    key = hashlib.sha256()
    for part in parts:
        data = os.fsencode(part)
        key.update(len(data).to_bytes(8))
        key.update(data)
    return key.hexdigest()


def step_key(program: str, inputs: Iterable[str | bytes], settings: Settings) -> str:
    """The inputs must hold each option of the step, and each file that it reads."""
    variables = []
    for name, value in sorted(os.environ.items()):
        if _KEYED_VARIABLE.fullmatch(name):
            variables.append(f"{name}={settings.stable(value)}")
    return make_key([settings.toolchain, _identity(program, settings), make_key(variables), *inputs])


def step_environment(*more_names: str) -> dict[str, str]:
    passed = (*_PLUMBING_VARIABLES, *more_names)
    env = {}
    for name, value in os.environ.items():
        if name in passed or _KEYED_VARIABLE.fullmatch(name):
            env[name] = value
    return env


def real_program(name: str, settings: Settings) -> Path:
    """The program that a name runs, behind the wrapper script if it is one of ours."""
    path = Path(shutil.which(name) or name)
    if settings.installed_name(str(path.parent)) == f"{KIT}/bin":
        wrapped = path.parents[1] / "wrapped" / path.name
        if wrapped.is_symlink():
            return wrapped.readlink()
    return path


def is_our_compiler(name: str, settings: Settings) -> bool:
    """Another gcc runs programs of its own, such as cc1plus, which no key covers."""
    kit = settings.real_folder(KIT)
    wrapped = [link.readlink() for link in kit.glob("wrapped/*")] if kit else []
    return real_program(name, settings) in wrapped


@cache
def _identity(name: str, settings: Settings) -> str:
    path = real_program(name, settings)
    if settings.in_toolchain(str(path)):
        return path.name
    return make_key([path.read_bytes()])
