"""A call of nvcc. The launcher asks nvcc for its steps, and takes them itself so that each can be cached."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from . import journal
from .device_code import note_device_code, note_toolkit_archives, run_device_tool
from .dry_run import (
    KEEP_FOLDER_OPTIONS,
    DryRun,
    Recipe,
    SourceSteps,
    Step,
    ask_nvcc,
    program_name,
    read_recipe,
)
from .gcc import Preprocessed, refuse_native, run_gcc
from .options import (
    DEVICE_LTO,
    OUTPUT,
    TargetFlags,
    cell_targets,
    is_probe,
    number_of,
    option_value,
    takes_foreign_option,
)
from .settings import PROJECT, SCRATCH, LauncherSettings
from .stages import SourceCompiler, Stage
from .steps import StepFailed, run_directly
from .targets import FLAG_VARIABLES, with_cell_targets, with_own_targets

_DRY_RUN = {"-dryrun", "--dryrun"}
_LEFT_TO_NVCC = {*_DRY_RUN, "-time", "--time", "-fdevice-time-trace", "--fdevice-time-trace"}
_KEEPS_FILES = {"-keep", "--keep", "-save-temps", "--save-temps"}
_MAKES_OBJECT = {"-c", "--compile", "-dc", "--device-c", "-shared", "--shared", "-lib", "--lib"}
_KERNEL = re.compile(rb"^(?:\.\w+ )?\.entry (?!\w*EmptyKernel)", re.MULTILINE)
_MAIN_FUNCTION = re.compile(rb"\bint\s+main\s*\(")


def run_nvcc(command: Sequence[str], settings: LauncherSettings) -> None:
    """Run a call of nvcc with the right targets: step by step if all are understood, and otherwise whole."""
    for name in FLAG_VARIABLES:
        os.environ[name] = " ".join(without_threads(os.environ.get(name, "").split(" ")))
    own_words = with_own_targets(without_threads(command[1:]))
    command = [command[0], *with_cell_targets(own_words, settings)]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        command = _with_input_as_file(command, scratch)
        dry_run = ask_nvcc(command, scratch)
        names = _option_names(command)
        reports = []
        if settings.force_targets and _DRY_RUN.isdisjoint(names) and not is_probe(command):
            from .comparison import compare_targets  # Other builds need not load it.

            reports = compare_targets(TargetFlags(own_words), command, settings)
        recipe = None
        if dry_run and _LEFT_TO_NVCC.isdisjoint(names):
            recipe = read_recipe(dry_run, scratch)
        if dry_run is None or recipe is None:
            _leave_to_nvcc(command, dry_run, settings)
        else:
            in_scratch = settings.with_folder(scratch, SCRATCH)
            try:
                _follow(recipe, dry_run, command, scratch, in_scratch)
            except StepFailed as failure:
                if not is_probe(command):
                    journal.note_failed_target(in_scratch, failure.command, TargetFlags(own_words).targets)
                raise
    # A call that has failed adds nothing to the wheel.
    journal.note(settings, "compared", *map(json.dumps, reports))


def _follow(
    recipe: Recipe, dry_run: DryRun, command: Sequence[str], scratch: Path, settings: LauncherSettings
) -> None:
    """Take the recipe's steps, and leave behind the files and messages that nvcc would."""
    names = _option_names(command)
    sys.stderr.buffer.write(dry_run.warnings if names.isdisjoint({"-v", "--verbose"}) else dry_run.listing)
    os.environ.update(dry_run.env)
    # Before hours are spent on the device code.
    for step in recipe.later_steps:
        refuse_native(step)
    output = option_value(command, *OUTPUT) or ""
    keeps_files = not _KEEPS_FILES.isdisjoint(names)
    files: set[str] = set()
    for source, steps in recipe.sources.items():
        settings.source = settings.stable_path(source)
        compiler = SourceCompiler(steps, os.path.join(Path.cwd(), output), scratch, settings)  # noqa: PTH118
        compiler.compile()
        for text in compiler.texts:
            if keeps_files or any(str(text.path) in step for step in recipe.later_steps):
                text.write()
        sys.stderr.buffer.write(compiler.printed)
        _refuse_missing_targets(source, steps, command[1:], settings)
        files.update(compiler.files)
        journal.note_unused_bindings(settings, compiler.files)
        if settings.seeks_headers or settings.patched_sources:
            from .tuning import examine_cuda_source  # Other builds need not load it.

            examine_cuda_source(source, recipe, scratch, settings)
    sys.stderr.flush()
    for step in recipe.later_steps:
        _take_later_step(step, scratch, settings)
    for dependency_file in filter(None, dry_run.dependency_files):
        _write_dependencies(Path(dependency_file), command, files or _host_source_files(scratch, settings))
    if keeps_files:
        keep_folder = option_value(_all_words(command), *KEEP_FOLDER_OPTIONS) or "."
        for file in scratch.iterdir():
            shutil.copy(file, keep_folder)


def _take_later_step(step: Step, scratch: Path, settings: LauncherSettings) -> None:
    """Run a step that follows the device code: fatbinary, a linker, or gcc on the host side."""
    name = program_name(step)
    images = [word for word in step if word.startswith("--image")]
    if name == "fatbinary" and all(f"file={scratch}/" in image for image in images):
        fatbinary = Stage(step, ["--create", "--embedded-fatbin"], scratch, settings)
        sys.stderr.buffer.write(fatbinary.run())
        note_device_code(settings, fatbinary.outputs["--create"])
    elif name in ("fatbinary", "nvlink", "ptxas"):
        run_device_tool(step, settings)
    elif name.endswith("ar") or len(step) == 1:  # The archiver of `-lib`, or the program of `-run`.
        run_directly(step, settings)
    else:
        run_gcc(step, settings)


def _leave_to_nvcc(command: Sequence[str], dry_run: DryRun | None, settings: LauncherSettings) -> None:
    """Have nvcc run the whole call itself, without the cache, and note the device code that it makes."""
    host_words = []
    for word in _all_words(command):
        host_words += word.removeprefix("-Xcompiler=").removeprefix("--compiler-options=").split(",")
    refuse_native(host_words)
    # nvcc hands each flag to a shell, after splitting it at commas.
    prefix_maps = [f'-Xcompiler="{flag}"' for flag in settings.prefix_maps()]
    targets = sum(word.startswith(("-gencode", "--generate-code")) for word in command)
    run_directly([*command, *prefix_maps], settings, max(1, targets))
    if dry_run is None or not _DRY_RUN.isdisjoint(_option_names(command)):
        return
    for step in dry_run.steps:
        note_toolkit_archives(step, settings)
        if output := option_value(step, "-o", "--create"):
            note_device_code(settings, Path(output))


def _refuse_missing_targets(
    source: str, steps: SourceSteps, words: Sequence[str], settings: LauncherSettings
) -> None:
    """Stop the build if a compiled source has kernels without one of the cell's targets.

    The wheel would fail its check, perhaps hours later. Whatever might still pass is left to that check.
    """
    flags = TargetFlags(words)
    found = flags.targets
    missing = [target for target in cell_targets() if target not in found]
    if not settings.stop_early or not found or not missing or flags.arch in ("all", "all-major"):
        return
    if is_probe(words):
        return
    # With link-time optimisation, the link decides the targets.
    if not DEVICE_LTO.isdisjoint(words) or any(target.startswith("lto_") for target in found):
        return
    name = settings.stable_path(source)
    output = settings.stable_path(option_value(words, *OUTPUT) or source)
    if not name.startswith(f"{PROJECT}/") or _MAKES_OBJECT.isdisjoint(words) or output == "/dev/null":
        return
    if _is_one_file_for_each_gpu(found, output) or _MAIN_FUNCTION.search(Path(source).read_bytes()):
        return
    ptx = Path(option_value(steps.targets[0].cicc, "-o") or "")
    if not _KERNEL.search(ptx.read_bytes()):
        return
    journal.note(
        settings, "targets-missing", json.dumps({"source": name, "found": found, "missing": missing})
    )
    message = f"error: wheelforge: {source} is compiled without {' '.join(missing)}\n"
    raise StepFailed(1, message.encode())


def _is_one_file_for_each_gpu(targets: Sequence[str], output: str) -> bool:
    """Whether the output is named after its only GPU, as `gemm_sm80.o` is. A `gemm_sm90.o` may follow."""
    numbers = set(map(number_of, targets))
    return len(numbers) == 1 and re.search(rf"(?<!\d){numbers.pop()}(?!\d)", output) is not None


def without_threads(words: Sequence[str]) -> list[str]:
    """Drop the project's own `--threads`, which would multiply with the jobs past what fits in memory."""
    kept: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if takes_foreign_option(word):
            kept += [word, *islice(remaining, 1)]
        elif word in ("-t", "--threads"):
            value = list(islice(remaining, 1))
            if not "".join(value).isdecimal():
                kept += [word, *value]
        elif not re.fullmatch(r"(-t=?|--threads=)\d+", word):
            kept.append(word)
    return kept


def _all_words(command: Sequence[str]) -> list[str]:
    """Return the call's words, and those of nvcc's variables."""
    words = list(command[1:])
    for name in FLAG_VARIABLES:
        words += os.environ[name].split()
    return words


def _option_names(command: Sequence[str]) -> set[str]:
    """Name the options that nvcc gets, without those for another program, as in `-Xptxas -v`."""
    names = set()
    words = iter(_all_words(command))
    for word in words:
        names.add(word.partition("=")[0])
        if takes_foreign_option(word):
            next(words, None)
    return names


def _with_input_as_file(command: Sequence[str], scratch: Path) -> list[str]:
    """Put a file in the place of the standard input, which each target needs but only one could read."""
    words = list(command)
    for index, word in enumerate(words):
        if word == "-" and words[index - 1] not in OUTPUT:
            (scratch / "stdin").write_bytes(sys.stdin.buffer.read())
            words[index] = str(scratch / "stdin")
    return words


def _host_source_files(scratch: Path, settings: LauncherSettings) -> set[str]:
    """List the files that a C or C++ source reads. nvcc preprocesses it only to find them."""
    files: set[str] = set()
    for path in (*scratch.glob("*.i"), *scratch.glob("*.ii")):
        files.update(Preprocessed(path.read_bytes(), settings).files)
    return files


def _write_dependencies(path: Path, command: Sequence[str], files: Iterable[str]) -> None:
    """Write the make rule that `-MD` asks for."""
    target = option_value(command, "-MT", "--dependency-target-name", *OUTPUT)
    target = target or path.with_suffix(".o").name
    names = [name.replace(" ", "\\ ") for name in sorted(files)]
    lines = [target.replace(" ", "\\ ") + " : " + " ".join(names)]
    if not {"-MP", "--generate-dependency-targets"}.isdisjoint(command):
        lines += [f"{name}:" for name in names]
    path.write_bytes(os.fsencode("\n".join(lines) + "\n"))
