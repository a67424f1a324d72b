"""The steps that nvcc would take for one compile, read from its dry run."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .steps import UNCACHEABLE

Step = list[str]


@dataclass
class Recipe:
    env: dict[str, str] = field(default_factory=dict)
    preprocess: list[Step] = field(default_factory=list)
    """The host's comes first."""
    cudafe: list[Step] = field(default_factory=list)
    cicc: list[Step] = field(default_factory=list)
    ptxas: list[Step] = field(default_factory=list)
    fatbinary: list[Step] = field(default_factory=list)
    host: list[Step] = field(default_factory=list)
    dependency_file: str | None = None
    warnings: list[str] = field(default_factory=list)


def after(step: Sequence[str], *flags: str) -> str | None:
    """The value of an option, given as the next word or after `=`."""
    for word, following in zip(step, [*step[1:], None], strict=True):
        name, equals, value = word.partition("=")
        if name in flags:
            return value if equals else following
    return None


def read_recipe(command: Sequence[str], folder: Path) -> Recipe | None:
    """None if nvcc would do anything but the usual steps, whose inputs are known."""
    dry = subprocess.run(
        [*command, "--dryrun", "--keep", "--keep-dir", str(folder)], capture_output=True, check=False
    )
    recipe = Recipe()
    if dry.returncode or not all(_add(recipe, line) for line in os.fsdecode(dry.stderr).splitlines()):
        return None
    if not recipe.cicc or any(len(steps) != 1 for steps in (recipe.cudafe, recipe.fatbinary, recipe.host)):
        return None
    recipe.preprocess.sort(key=lambda step: after(step, "-o") not in recipe.cudafe[0])
    if not recipe.preprocess or any(UNCACHEABLE.search(word) for word in recipe.host[0]):
        return None
    tools = (*recipe.cudafe, *recipe.cicc, *recipe.ptxas, *recipe.fatbinary)
    return None if any(_names_other_file(step) for step in tools) else recipe


def _add(recipe: Recipe, line: str) -> bool:
    if not line.startswith("#$ "):
        recipe.warnings.append(line)
    elif setting := re.fullmatch(r"#\$ (\w+)=(.*)", line):
        recipe.env[setting[1]] = setting[2]
    elif dependencies := re.fullmatch(r"#\$ -- Filter Dependencies -- > (.*)", line):
        recipe.dependency_file = dependencies[1].strip().strip('"')
    else:
        line = line[3:].replace("$CICC_PATH", recipe.env.get("CICC_PATH", ""))
        if "$" in line or "`" in line:  # nvcc would have a shell expand these.
            return False
        step = shlex.split(line)
        program = Path(step[0]).name
        if program in ("cudafe++", "cicc", "ptxas", "fatbinary"):
            getattr(recipe, program.rstrip("+")).append(step)
        elif "-E" in step or "-c" in step:
            (recipe.preprocess if "-E" in step else recipe.host).append(step)
        else:
            return program == "rm"
    return True


def _names_other_file(step: Step) -> bool:
    """Whether an option such as -Xptxas names a file, whose content the cache would not see."""
    return any(
        os.path.isfile(word.rpartition("=")[2])  # noqa: PTH113 (Path.is_file raises on a long word)
        for before, word in zip(step, step[1:], strict=False)  # noqa: RUF007
        if not before.startswith("--orig_src_") and not word.startswith("--ident=")
    )
