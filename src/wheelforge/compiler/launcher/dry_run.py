"""The steps that nvcc would take for one call, read from its dry run."""

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from .options import option_value, without_options

Step = list[str]
"""The words of one command."""

KEEP_FOLDER_OPTIONS = ("-keep-dir", "--keep-dir")
_VARIABLE_LINE = re.compile(r"#\$ (\w+)=(.*)")
_DEPENDENCIES_LINE = re.compile(r"#\$ -- Filter Dependencies --(?: > (.*))?")
_NAMES_NO_INPUT = ("-o", "--orig_src_file_name", "--orig_src_path_name")


class TargetSteps:
    """The steps for one virtual architecture."""

    def __init__(self, preprocess: Step, cicc: Step) -> None:
        self.preprocess = preprocess
        self.cicc = cicc
        self.ptxas: list[Step] = []


class SourceSteps:
    """The steps that take one CUDA source to its PTX, its cubins and the C++ text of its host side."""

    def __init__(self) -> None:
        self.host_preprocess: Step | None = None
        self.cudafe: Step | None = None
        """None where nvcc makes device code alone, as with `-cubin`."""
        self.targets: list[TargetSteps] = []


class DryRun:
    """The parsed output of `nvcc --dryrun`: its variables, steps and warnings."""

    def __init__(self, listing: bytes) -> None:
        self.listing = listing
        """What nvcc prints with `--verbose`."""
        self.warnings = b""
        self.env: dict[str, str] = {}
        self.steps: list[Step] = []
        self.dependency_files: list[str | None] = []
        for line in os.fsdecode(listing).splitlines():
            if not line.startswith("#$ "):
                self.warnings += os.fsencode(line + "\n")
            elif variable := _VARIABLE_LINE.fullmatch(line):
                self.env[variable[1]] = variable[2]
            elif dependencies := _DEPENDENCIES_LINE.fullmatch(line.rstrip()):
                self.dependency_files.append(dependencies[1] and dependencies[1].strip('"'))
            else:
                self.steps.append(_split(line.removeprefix("#$ "), self.env))


class Recipe:
    """The steps of a dry run, sorted so that the launcher can take them."""

    def __init__(self, sources: dict[str, SourceSteps], later_steps: list[Step]) -> None:
        self.sources = sources
        """By the path of each CUDA source."""
        self.later_steps = later_steps
        """What follows the sources' steps, in order: fatbinary, the host compiler and the linkers."""


def ask_nvcc(command: Sequence[str], scratch: Path) -> DryRun | None:
    """Return the call's dry run, with its intermediate files in `scratch`. None if nvcc refuses the call."""
    dry_run = [
        *without_options(command, KEEP_FOLDER_OPTIONS),
        "--dryrun",
        "--keep",
        "--keep-dir",
        str(scratch),
    ]
    done = subprocess.run(dry_run, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return None if done.returncode or done.stdout else DryRun(done.stderr)


@contextlib.contextmanager
def restoring_variables() -> Iterator[None]:
    """Restore the environment after the block.

    nvcc appends to its variables, so a later call must not find those that an earlier dry run set.
    """
    variables = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(variables)


def program_name(step: Step) -> str:
    return Path(step[0]).name


def _split(line: str, env: dict[str, str]) -> Step:
    """Split a line into words as the shell does, to which nvcc hands it. Empty if the shell refuses it."""
    line = line.replace("$CICC_PATH", env.get("CICC_PATH", ""))
    if "$" not in line and "`" not in line:
        try:
            return shlex.split(line)
        except ValueError:
            return []
    script = f"printf '%s\\0' {line}"
    done = subprocess.run(["/bin/sh", "-c", script], env=os.environ | env, capture_output=True, check=False)
    return os.fsdecode(done.stdout).split("\0")[:-1]


def read_recipe(dry_run: DryRun, scratch: Path) -> Recipe | None:
    """Sort the dry run's steps by source. None unless each is understood, with all that it reads."""
    steps = dry_run.steps
    # With -M, or -MD on several sources, the list of dependencies is left to nvcc.
    if not all(steps) or len(dry_run.dependency_files) > 1 or not all(dry_run.dependency_files):
        return None
    writer = {}
    for step in steps:
        if output := option_value(step, "-o"):
            # Two sources of one name in one call would share their intermediate files.
            # `-` is the standard output.
            if output in writer or output == "-":
                return None
            writer[output] = step
    sources: dict[str, SourceSteps] = {}
    taken: list[Step] = []
    for step in steps:
        if program_name(step) not in ("cudafe++", "cicc"):
            continue
        preprocess = next((writer[word] for word in step if word.endswith(".ii") and word in writer), None)
        # Keys hold the files in the scratch folder alone, and `-objtemp` puts them elsewhere.
        if preprocess is None or Path(option_value(preprocess, "-o") or "").parent != scratch:
            return None
        source = sources.setdefault(option_value(step, "--orig_src_path_name") or "", SourceSteps())
        stages = [step]
        if program_name(step) == "cudafe++":
            source.host_preprocess, source.cudafe = preprocess, step
        else:
            target = TargetSteps(preprocess, step)
            ptx = option_value(step, "-o") or ""
            # After `-ptx`, ptxas may check the caller's file. That is a later step, and is not cached.
            if Path(ptx).parent == scratch:
                target.ptxas = [other for other in steps if program_name(other) == "ptxas" and ptx in other]
            source.targets.append(target)
            stages += target.ptxas
        if any(map(reads_other_file, stages)):
            return None
        taken += [preprocess, *stages]
    later_steps = [step for step in steps if step not in taken and program_name(step) != "rm"]
    return Recipe(sources, later_steps) if sources or later_steps else None


def reads_other_file(step: Step) -> bool:
    """Whether an option given with -Xptxas or the like names a file, which no key would cover."""
    if "-show-src" in step:  # cicc copies lines of the sources into the PTX.
        return True
    for before, word in zip(step, step[1:], strict=False):  # noqa: RUF007
        path = word.rpartition("=")[2].removeprefix("@")
        if before not in _NAMES_NO_INPUT and os.path.isfile(path):  # noqa: PTH113 (Path's raises on a long word)
            return True
    return False
