"""Composing and writing a first matrix."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from wheelforge.cuda import Target
from wheelforge.matrix.load import FILE_NAMES, plan_from
from wheelforge.project.init.location import Location
from wheelforge.project.init.notes import Setting
from wheelforge.project.init.survey import Axes, Survey
from wheelforge.support.errors import InputError
from wheelforge.support.text import printable


def matrix_path(named: Path | None, default_folder: Path) -> Path:
    """Choose the file to write: the one that is named, or else a folder's matrix.yaml or matrix.yml."""
    if named and not named.is_dir():
        return named
    folder = named or default_folder
    for name in FILE_NAMES:
        if (folder / name).exists():
            return folder / name
    return folder / FILE_NAMES[0]


def write_matrix(survey: Survey, location: Location, path: Path, *, force: bool) -> None:
    """Write the matrix for a surveyed project. Only `force` lets it replace a file."""
    if path.exists() and not force:
        raise InputError(f"{path} exists already: replace it with --force, or name another file with -m")
    data = compose(survey, location.project_key(path.parent)).encode(errors="replace")
    plan_from(path, data)  # Never write a matrix that does not load.
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def compose(survey: Survey, project: Mapping[str, str]) -> str:
    """Return the matrix as YAML with comments. `project` holds the entries of the key `project`."""
    lines = [
        "# `wheelforge plan` lists the wheels that this file describes, and `wheelforge build` makes them.",
        *_project(project),
        *_axes(survey.axes),
    ]
    for key, settings in groupby(survey.settings, lambda setting: setting.key):
        lines += ["", *_key(key, list(settings))]
    for name in survey.other_variables:
        lines += ["", f"# The build reads {name}. If that takes targets, set it under env:"]
        lines += [
            f'#   {name}: "{{sm}}"  # 80;90a. Or {{sm_dotted}}, {{sm_numbers}}, {{sm_cmake}}, {{sm_torch}}.'
        ]
    lines += ["", "# To test each wheel before it is let through:"]
    lines += ["# test: pytest {project}/tests", "# test-requires: [pytest]"]
    return "\n".join(lines) + "\n"


def _project(entries: Mapping[str, str]) -> Iterator[str]:
    if entries == {"path": "."}:
        return
    yield ""
    if entries.keys() == {"path"}:
        yield "# The folder or sdist to build, from this file."
        yield f"project: {_quoted(entries['path'])}"
        return
    if "path" in entries:
        yield "# The whole tree is staged, and the build starts in the subdirectory."
    else:
        yield "# The lock pins the commit." if "git" in entries else "# The lock pins the sdist's hash."
    yield "project:"
    for key, value in entries.items():
        yield f"  {key}: {_quoted(value)}"


def _axes(axes: Axes) -> Iterator[str]:
    yield ""
    yield "# Each combination of these gets a wheel. Add versions once the first ones build."
    yield f"cuda: [{', '.join(axes.cudas)}]"
    yield f'python: ["{axes.python}"]'
    if axes.torch:
        yield f'torch: ["{axes.torch}"]'
    yield ""
    yield "# Every wheel holds every target. +ptx adds code that later GPUs compile when it loads."
    if axes.targets_are_own:
        yield "# These are the project's own. No GPU generation was added, since its code may do less there."
    yield f"sm: [{_format_targets(axes.targets)}]"


def _key(key: str, settings: Sequence[Setting]) -> Iterator[str]:
    first = settings[0]
    if not first.name:
        yield _comment(first)
        yield f"{key}: {_value(first.value)}"
        return
    yield f"{key}:"
    for setting in settings:
        yield f"  {setting.name}: {_value(setting.value)}  {_comment(setting)}"


def _comment(setting: Setting) -> str:
    """Return the setting's reason as a comment. It may hold a file's name, which must not end the line."""
    return "# " + printable(" ".join(setting.why.split()))


def _value(value: str | bool | tuple[str, ...]) -> str:
    if not isinstance(value, tuple):
        return json.dumps(value)
    words = [item if re.fullmatch(r"[\w.-]+", item) else _quoted(item) for item in value]
    return f"[{', '.join(words)}]"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _format_targets(targets: Sequence[Target]) -> str:
    machine_code = {target.arch for target in targets if not target.ptx}
    ptx = {target.arch for target in targets if target.ptx}
    words = []
    for arch in dict.fromkeys(target.arch for target in targets):
        if arch not in ptx:
            words.append(arch)
        elif arch in machine_code:
            words.append(f"{arch}+ptx")
        else:
            words.append(f"compute_{arch}")
    return ", ".join(words)
