"""A call of nvcc: we ask it for its steps, and take them ourselves."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import journal
from .device_code import note_device_code, run_device_tool
from .early_check import refuse_missing_targets
from .host import refuse_native, run_gcc
from .measuring import note_unused_bindings
from .options import option_value
from .preprocessed import Preprocessed
from .recipe import KEEP_FOLDER_OPTIONS, DryRun, Recipe, Step, ask_nvcc, program_name, read_recipe
from .settings import Settings
from .steps import run_directly
from .target_flags import TargetFlags
from .targets import FLAG_VARIABLES, with_cell_targets, with_own_targets
from .threads import count_targets, without_threads
from .tools import Tool
from .unit import UnitCompiler

_DRY_RUN = {"-dryrun", "--dryrun"}
_LEFT_TO_NVCC = {*_DRY_RUN, "-time", "--time", "-fdevice-time-trace", "--fdevice-time-trace"}
_KEEPS_FILES = {"-keep", "--keep", "-save-temps", "--save-temps"}
# CMake's probes read the compiler's own chatter, and have random names.
_CMAKE_PROBE_FOLDERS = ("CMakeScratch", "CompilerId")


def run_nvcc(command: Sequence[str], settings: Settings) -> None:
    for name in FLAG_VARIABLES:
        os.environ[name] = " ".join(without_threads(os.environ.get(name, "").split(" ")))
    own_words = with_own_targets(without_threads(command[1:]))
    command = [command[0], *with_cell_targets(own_words, settings)]
    if any(part in word for word in (str(Path.cwd()), *command[1:]) for part in _CMAKE_PROBE_FOLDERS):
        run_directly(command, settings)
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        command = _with_input_as_file(command, scratch)
        dry_run = ask_nvcc(command, scratch)
        reports = _compare_forced_targets(own_words, command, settings) if settings.force_targets else []
        recipe = None
        if dry_run and _LEFT_TO_NVCC.isdisjoint(_option_names(command)):
            recipe = read_recipe(dry_run, scratch)
        if recipe is None:
            _leave_to_nvcc(command, dry_run, settings)
        else:
            _follow(recipe, command, scratch, settings.with_folder(scratch, "/scratch"))
    # A call that has failed adds nothing to the wheel.
    journal.note(settings, "compared", *reports)


def _compare_forced_targets(
    own_words: Sequence[str], command: Sequence[str], settings: Settings
) -> list[str]:
    from .comparison import compare_targets  # Other builds need not load it.

    if not _DRY_RUN.isdisjoint(_option_names(command)):
        return []
    return [json.dumps(report) for report in compare_targets(TargetFlags(own_words), command, settings)]


def _all_words(command: Sequence[str]) -> list[str]:
    words = list(command[1:])
    for name in FLAG_VARIABLES:
        words += os.environ[name].split()
    return words


def _option_names(command: Sequence[str]) -> set[str]:
    """Without those that are meant for another program, as in `-Xptxas -v`."""
    names = set()
    words = iter(_all_words(command))
    for word in words:
        names.add(word.partition("=")[0])
        if "=" not in word and (word.startswith("-X") or word.endswith("-options")):
            next(words, None)
    return names


def _with_input_as_file(command: Sequence[str], scratch: Path) -> list[str]:
    """Standard input can be read only once, and each target needs it."""
    words = list(command)
    for index, word in enumerate(words):
        if word == "-" and words[index - 1] not in ("-o", "--output-file"):
            (scratch / "stdin").write_bytes(sys.stdin.buffer.read())
            words[index] = str(scratch / "stdin")
    return words


def _leave_to_nvcc(command: Sequence[str], dry_run: DryRun | None, settings: Settings) -> None:
    host_words = []
    for word in _all_words(command):
        host_words += word.removeprefix("-Xcompiler=").removeprefix("--compiler-options=").split(",")
    refuse_native(host_words)
    # nvcc hands each flag to a shell, after splitting it at commas.
    prefix_maps = [f'-Xcompiler="{flag}"' for flag in settings.prefix_maps()]
    run_directly([*command, *prefix_maps], settings, count_targets(command))
    if dry_run is None or not _DRY_RUN.isdisjoint(_option_names(command)):
        return
    for step in dry_run.steps:
        if output := option_value(step, "-o", "--create"):
            note_device_code(settings, Path(output))


def _follow(recipe: Recipe, command: Sequence[str], scratch: Path, settings: Settings) -> None:
    names = _option_names(command)
    dry_run = recipe.dry_run
    sys.stderr.buffer.write(dry_run.warnings if names.isdisjoint({"-v", "--verbose"}) else dry_run.listing)
    os.environ.update(dry_run.env)
    # Before hours are spent on the device code.
    for step in recipe.later_steps:
        refuse_native(step)
    output = option_value(command, "-o", "--output-file") or ""
    files: set[str] = set()
    for source, unit in recipe.units.items():
        settings.source = journal.stable_path(settings, source)
        compiler = UnitCompiler(unit, os.path.join(Path.cwd(), output), scratch, settings)  # noqa: PTH118
        compiler.compile()
        # Each target's preprocessor and front end repeat the same warnings.
        sys.stderr.buffer.write(b"".join(dict.fromkeys(compiler.printed)))
        refuse_missing_targets(source, unit, command[1:], settings)
        files.update(compiler.files.values())
        if settings.profile:
            note_unused_bindings(settings, compiler.files.values())
    sys.stderr.flush()
    for step in recipe.later_steps:
        _take_later_step(step, scratch, settings)
    for dependency_file in filter(None, dry_run.dependency_files):
        _write_dependencies(Path(dependency_file), command, files or _host_source_files(scratch, settings))
    if not _KEEPS_FILES.isdisjoint(names):
        keep_folder = option_value(_all_words(command), *KEEP_FOLDER_OPTIONS) or "."
        for file in scratch.iterdir():
            shutil.copy(file, keep_folder)


def _take_later_step(step: Step, scratch: Path, settings: Settings) -> None:
    name = program_name(step)
    images = [word for word in step if word.startswith("--image")]
    if name == "fatbinary" and all(f"file={scratch}/" in image for image in images):
        fatbinary = Tool(step, ["--create", "--embedded-fatbin"], scratch, settings)
        sys.stderr.buffer.write(fatbinary.run())
        note_device_code(settings, fatbinary.outputs["--create"])
    elif name in ("fatbinary", "nvlink", "ptxas"):
        run_device_tool(step, settings)
    elif name.endswith("ar") or len(step) == 1:  # The archiver of `-lib`, or the program of `-run`.
        run_directly(step, settings)
    else:
        run_gcc(step, settings)


def _host_source_files(scratch: Path, settings: Settings) -> set[str]:
    """For a C or C++ source, nvcc preprocesses only to find its dependencies."""
    files: set[str] = set()
    for path in (*scratch.glob("*.i"), *scratch.glob("*.ii")):
        files.update(Preprocessed(path.read_bytes(), settings).files)
    return files


def _write_dependencies(path: Path, command: Sequence[str], files: Iterable[str]) -> None:
    target = option_value(command, "-MT", "--dependency-target-name", "-o", "--output-file")
    target = target or path.with_suffix(".o").name
    names = [name.replace(" ", "\\ ") for name in sorted(files)]
    lines = [target.replace(" ", "\\ ") + " : " + " ".join(names)]
    if not {"-MP", "--generate-dependency-targets"}.isdisjoint(command):
        lines += [f"{name}:" for name in names]
    path.write_bytes(os.fsencode("\n".join(lines) + "\n"))
