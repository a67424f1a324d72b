"""For `build --part`: compiling the CUDA files of one share, and putting placeholders for the others.

The launcher decides nothing. It notes each CUDA file under a name that is the same on every machine, and
compiles those that `settings.share` names. `builder/parts` deals them out.
"""

import json
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import journal, options, placeholders
from .keys import make_key
from .settings import PROJECT, SITE_PACKAGES, Settings
from .steps import StepFailed
from .target_flags import TargetFlags

_MAKES_OBJECTS = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
_MAKES_LIBRARY = {"-shared", "--shared"}
_JOINS_OBJECTS = {"-r", "-dlink", "--device-link", "-lib", "--lib"}
# With these, the call makes something else than an object or a library, or makes it elsewhere.
_OTHER_OUTPUTS = {
    *("-E", "--preprocess", "-S", "-M", "-MM", "--generate-dependencies", "-fsyntax-only"),
    *("-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin", "-cuda", "--cuda"),
    *("-optix-ir", "--optix-ir", "-dryrun", "--dryrun", "-odir", "--output-directory"),
}
_OUTPUT_OPTIONS = ("-o", "--output-file")
_PROBE_FOLDERS = ("CMakeScratch", "CMakeTmp", "CompilerId", "meson-private")
# A source elsewhere has another path on each machine, as a probe in a temporary folder does.
_STABLE_FOLDERS = (f"{PROJECT}/", "/build/", f"{SITE_PACKAGES}/")


def run_for_part(kind: str, command: Sequence[str], settings: Settings) -> bool:
    """False if the call is to run as in any build."""
    words = list(command[1:])
    names = {word.partition("=")[0] for word in words}
    is_probe = any(folder in word for word in (str(Path.cwd()), *words) for folder in _PROBE_FOLDERS)
    if kind == "device-tool" or is_probe or names & _OTHER_OUTPUTS:
        return False
    sources = _cuda_sources(words, settings) if kind == "nvcc" else []
    if names & _MAKES_OBJECTS:
        return bool(sources) and _compile(command, sources, settings)
    # A program that is compiled and linked in one call is a probe or a tool, and is made in earnest.
    return _link(command, sources if names & (_MAKES_LIBRARY | _JOINS_OBJECTS) else [], settings)


def _cuda_sources(words: Sequence[str], settings: Settings) -> list[str]:
    """None at all, unless each can be named."""
    all_are_cuda = options.option_value(words, "-x", "--x") == "cu"
    sources = [name for name in options.source_files(words) if all_are_cuda or name.endswith(".cu")]
    for source in sources:
        if not journal.stable_path(settings, source).startswith(_STABLE_FOLDERS):
            return []
        if not Path(source).is_file():
            return []
    return sources


def _compile(command: Sequence[str], sources: list[str], settings: Settings) -> bool:
    given = options.option_value(command, *_OUTPUT_OPTIONS)
    outputs = {source: Path(given or Path(source).with_suffix(".o").name) for source in sources}
    if sources != options.source_files(command[1:]):
        return False
    if not all(placeholders.is_scratch(output, settings) for output in outputs.values()):
        return False
    for source, output in outputs.items():
        name = _note_file(source, command, settings)
        if name in (settings.share or ()):
            others = set(sources) - {source}
            _compile_own(name, [word for word in command if word not in others], settings)
        else:
            placeholders.write_object(output, [name], settings)
            if listing := options.option_value(command, "-MF", "--dependency-output"):
                rule = [str(path).replace(" ", "\\ ") for path in (output, ":", source)]
                Path(listing).write_bytes(os.fsencode(" ".join(rule) + "\n"))
    return True


def _link(command: Sequence[str], sources: list[str], settings: Settings) -> bool:
    words = _with_listed_words(command[1:])
    output = Path(options.option_value(words, *_OUTPUT_OPTIONS) or "a.out")
    is_scratch = placeholders.is_scratch(output, settings)
    left_out: set[str] = set()
    for file in _inputs(words):
        if file != output and placeholders.is_scratch(file, settings):
            left_out |= placeholders.names_in(file)
    if left_out and not is_scratch:
        journal.note(settings, "placeholder-run", " ".join(sorted(left_out)))
        raise StepFailed(
            1, os.fsencode(f"wheelforge: {output} outlasts the build, so it gets no placeholder\n")
        )
    if not is_scratch:
        return False

    own = {}
    for source in sources:
        name = _note_file(source, command, settings)
        if name in (settings.share or ()):
            own[source] = name
        else:
            left_out.add(name)
    if not left_out:
        if own:
            _compile_own(" ".join(own.values()), command, settings)
        return bool(own)
    for source, name in own.items():
        with tempfile.TemporaryDirectory() as folder:
            _compile_own(name, [*_compile_alone(command, source), "-o", f"{folder}/unused.o"], settings)
    if _JOINS_OBJECTS.isdisjoint(words):
        placeholders.write_linked(output, left_out, words, settings)
    else:
        placeholders.write_object(output, left_out, settings)
    journal.note(settings, "placeholder-linked", " ".join(sorted(left_out)))
    return True


def _note_file(source: str, command: Sequence[str], settings: Settings) -> str:
    """Returns its name. That is the same for each Python, so that one part compiles a file for them all."""
    targets = TargetFlags(command[1:]).targets
    if settings.force_targets or not targets:
        targets = os.environ.get("WHEELFORGE_TARGETS", "").split()
    path = journal.stable_path(settings, source)
    macros = [flag for flag in options.macro_flags(command[1:]) if not flag.startswith("-DPy_")]
    name = make_key([path, *sorted(targets), *map(settings.stable, macros)])[:16]
    architectures = {target.partition("_")[2] for target in targets}
    size = Path(source).stat().st_size
    fields = {"name": name, "source": path, "size": size, "targets": len(architectures)}
    journal.note(settings, "cuda-file", json.dumps(fields))
    return name


def _compile_own(names: str, command: Sequence[str], settings: Settings) -> None:
    from .nvcc import run_nvcc

    # nvcc's steps set variables, which the next source of this call must not inherit.
    variables = dict(os.environ)
    run_nvcc(command, settings)
    os.environ.clear()
    os.environ.update(variables)
    journal.note(settings, "share-compiled", names)


def _compile_alone(command: Sequence[str], source: str) -> list[str]:
    """The call that takes the same steps for one source of a library, and links nothing."""
    files = set(options.source_files(command[1:])) - {source}
    kept = [command[0]]
    words = iter(command[1:])
    for word in words:
        is_other_input = word in files or (word.endswith((".o", ".a", ".so")) and not word.startswith("-"))
        if word in _OUTPUT_OPTIONS:
            next(words, None)
        elif word.partition("=")[0] not in (*_OUTPUT_OPTIONS, *_JOINS_OBJECTS) and not is_other_input:
            kept.append(word)
    return [*kept, "-c"]


def _with_listed_words(words: Sequence[str]) -> list[str]:
    """A long list of objects comes in a file: `@FILE` for gcc, `--options-file FILE` for nvcc."""
    expanded = list(words)
    for before, word in zip(["", *words], words, strict=False):
        is_listing = word.startswith("@") or before in ("--options-file", "-optf")
        if is_listing and Path(word.removeprefix("@")).is_file():
            expanded += shlex.split(os.fsdecode(Path(word.removeprefix("@")).read_bytes()))
    return expanded


def _inputs(words: Sequence[str]) -> Iterator[Path]:
    """Each file that a link may read."""
    candidates = []
    for word in words:
        candidates += word.split(",") if word.startswith("-Wl,") else [word]
        if word.startswith("-l"):
            name = word.removeprefix("-l")
            for folder in options.search_folders(words):
                candidates += [f"{folder}/lib{name}.a", f"{folder}/lib{name}.so", f"{folder}/{name[1:]}"]
    return map(Path, filter(os.path.isfile, candidates))
