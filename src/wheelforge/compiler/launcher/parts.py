"""`build --part`: compiling the CUDA files of one part, and writing placeholders for the others.

The launcher notes each CUDA file under a name that is the same on every machine, and compiles those that
`settings.share` names. `compiler/parts.py` divides them.

A placeholder stands in for the object of another part's file, or for anything linked from one. It holds the
names of the files that it stands for, never enters the cache, and lies only in the build's scratch folders.
An object cannot be linked in earnest: it needs a hidden symbol that nothing defines. A program or library
writes into the journal if it is run or loaded.
"""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from . import journal, options
from .cache import make_key
from .device_code import mapped
from .modules import module_of_call
from .options import JOINS_OBJECTS, TargetFlags, arch_of, cell_targets, compile_alone
from .settings import KIT, PROJECT, SITE_PACKAGES, LauncherSettings
from .steps import StepFailed

_MAKES_OBJECTS = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
_MAKES_LIBRARY = {"-shared", "--shared"}
# With these, the call makes something else than an object or a library, or makes it elsewhere.
_OTHER_OUTPUTS = {
    *("-E", "--preprocess", "-S", "-M", "-MM", "--generate-dependencies", "-fsyntax-only"),
    *("-ptx", "--ptx", "-cubin", "--cubin", "-fatbin", "--fatbin", "-cuda", "--cuda"),
    *("-optix-ir", "--optix-ir", "-dryrun", "--dryrun", "-odir", "--output-directory"),
}
# A source elsewhere has another path on each machine, as a probe in a temporary folder does.
_STABLE_FOLDERS = (f"{PROJECT}/", "/build/", f"{SITE_PACKAGES}/")

PLACEHOLDER_MARK = re.compile(rb"wheelforge-placeholder:([0-9a-f]{16})")
"""In each placeholder, once for each CUDA file that it stands for."""

_OBJECT = """
.section .init_array, "aw"
.hidden this_object_is_a_placeholder_from_wheelforge_build_part
.quad this_object_is_a_placeholder_from_wheelforge_build_part
.section .rodata
.asciz "{marks}"
"""
_LINKED = """
#include <fcntl.h>
#include <unistd.h>
const char marks[] = "{marks}";
static const char line[] = "{event} {names}\\n";
__attribute__((constructor)) static void note(void) {{
  int journal = open("{journal}", O_WRONLY | O_APPEND);
  write(journal, line, sizeof line - 1);
  close(journal);
}}
int main(void) {{ return 1; }}
"""


def run_for_part(kind: str, command: Sequence[str], settings: LauncherSettings) -> bool:
    """Run a call that compiles CUDA files or links placeholders. False if it is to run as in any build."""
    words = list(command[1:])
    names = {word.partition("=")[0] for word in words}
    if kind == "device-tool" or options.is_probe(words) or names & _OTHER_OUTPUTS:
        return False
    sources = _cuda_sources(words, settings) if kind == "nvcc" else []
    if names & _MAKES_OBJECTS:
        return bool(sources) and _compile(command, sources, settings)
    # A program that is compiled and linked in one call is a probe or a tool, and is made in earnest.
    return _link(command, sources if names & (_MAKES_LIBRARY | JOINS_OBJECTS) else [], settings)


def _cuda_sources(words: Sequence[str], settings: LauncherSettings) -> list[str]:
    """List the call's CUDA sources. The list is empty unless each has the same path on every machine."""
    all_are_cuda = options.option_value(words, "-x", "--x") == "cu"
    sources = [name for name in options.source_files(words) if all_are_cuda or name.endswith(".cu")]
    for source in sources:
        if not settings.stable_path(source).startswith(_STABLE_FOLDERS):
            return []
        if not Path(source).is_file():
            return []
    return sources


def _compile(command: Sequence[str], sources: list[str], settings: LauncherSettings) -> bool:
    """Compile each source that is this part's, and write a placeholder object for each other one.

    False, with nothing done, if the call has other sources too, or an output that outlasts the build.
    """
    given = options.option_value(command, *options.OUTPUT)
    outputs = {source: Path(given or Path(source).with_suffix(".o").name) for source in sources}
    if sources != options.source_files(command[1:]):
        return False
    if not all(_is_scratch(output, settings) for output in outputs.values()):
        return False
    for source, output in outputs.items():
        name = _note_file(source, command, settings)
        if name in (settings.share or ()):
            others = set(sources) - {source}
            _compile_own(name, [word for word in command if word not in others], settings)
        else:
            _write_placeholder_object(output, [name], settings)
            if listing := options.option_value(command, "-MF", "--dependency-output"):
                rule = [str(path).replace(" ", "\\ ") for path in (output, ":", source)]
                Path(listing).write_bytes(os.fsencode(" ".join(rule) + "\n"))
    return True


def _link(command: Sequence[str], sources: list[str], settings: LauncherSettings) -> bool:
    """Write a placeholder for a link that needs another part's files, and compile this part's sources.

    False, with nothing done, if the link has no CUDA source and reads no placeholder.
    """
    words = _with_listed_words(command[1:])
    output = Path(options.option_value(words, *options.OUTPUT) or "a.out")
    output_is_scratch = _is_scratch(output, settings)
    left_out: set[str] = set()
    for file in _inputs(words):
        if file != output and _is_scratch(file, settings):
            left_out |= _placeholders_in(file)
    if left_out and not output_is_scratch:
        journal.note(settings, "placeholder-run", " ".join(sorted(left_out)))
        raise StepFailed(
            1, os.fsencode(f"wheelforge: {output} outlasts the build, so it gets no placeholder\n")
        )
    if not output_is_scratch:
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
            _compile_own(name, [*compile_alone(command, source), "-o", f"{folder}/unused.o"], settings)
    if JOINS_OBJECTS.isdisjoint(words):
        _write_linked_placeholder(output, left_out, words, settings)
    else:
        _write_placeholder_object(output, left_out, settings)
    journal.note(settings, "placeholder-linked", " ".join(sorted(left_out)))
    return True


def _note_file(source: str, command: Sequence[str], settings: LauncherSettings) -> str:
    """Note a CUDA file in the journal, and return its name.

    The name is the same for each Python, so that one part compiles the file for them all.
    """
    targets = TargetFlags(command[1:]).targets
    if settings.force_targets or not targets:
        module = module_of_call([source], settings)
        targets = list(module.targets) if module and module.targets else cell_targets()
    path = settings.stable_path(source)
    macros = [flag for flag in options.macro_flags(command[1:]) if not flag.startswith("-DPy_")]
    name = make_key([path, *sorted(targets), *map(settings.stable, macros)])[:16]
    architectures = set(map(arch_of, targets))
    size = Path(source).stat().st_size
    fields = {"name": name, "source": path, "size": size, "targets": len(architectures)}
    journal.note(settings, "cuda-file", json.dumps(fields))
    return name


def _compile_own(names: str, command: Sequence[str], settings: LauncherSettings) -> None:
    """Run the call in earnest, and note that the files with these names are compiled."""
    from .dry_run import restoring_variables  # A call that only writes placeholders needs neither.
    from .nvcc import run_nvcc

    with restoring_variables():
        run_nvcc(command, settings)
    journal.note(settings, "share-compiled", names)


def _with_listed_words(words: Sequence[str]) -> list[str]:
    """Add the words that come in files: `@FILE` for gcc, `--options-file FILE` for nvcc."""
    listings = [f"@{word}" for before, word in pairwise(words) if before in options.OPTIONS_FILE]
    return options.with_response_files([*words, *listings])


def _inputs(words: Sequence[str]) -> Iterator[Path]:
    """Yield each file that a link may read."""
    candidates = []
    for word in words:
        candidates += word.split(",") if word.startswith("-Wl,") else [word]
        if word.startswith("-l"):
            name = word.removeprefix("-l")
            for folder in options.search_folders(words):
                candidates += [f"{folder}/lib{name}.a", f"{folder}/lib{name}.so", f"{folder}/{name[1:]}"]
    return map(Path, filter(os.path.isfile, candidates))


def _placeholders_in(file: Path) -> set[str]:
    """Name the CUDA files that an object, archive or library holds a placeholder for."""
    if not file.stat().st_size:
        return set()
    with mapped(file) as data:
        if data[:4] not in (b"\x7fELF", b"!<ar"):
            return set()
        return {name.decode() for name in PLACEHOLDER_MARK.findall(data)}


def _is_scratch(path: Path, settings: LauncherSettings) -> bool:
    """Whether the file is deleted when the build ends. A link or mount can lead out of the project's copy."""
    real = path.resolve()
    if not real.parent.is_dir() or (real.exists() and not real.is_file()):
        return False
    for folder in (settings.real_folder(PROJECT), os.environ.get("TMPDIR", "/tmp")):
        if folder and real.is_relative_to(Path(folder).resolve()):
            return real.parent.stat().st_dev == Path(settings.real_folder(PROJECT) or "").stat().st_dev
    return False


def _write_placeholder_object(output: Path, names: Iterable[str], settings: LauncherSettings) -> None:
    _gcc(["-c", "-x", "assembler"], _OBJECT.format(marks=_marks(names)), output, settings)


def _write_linked_placeholder(
    output: Path, names: Iterable[str], words: Sequence[str], settings: LauncherSettings
) -> None:
    """Write a placeholder program or library, as the words of the link ask."""
    is_library = "-shared" in words or "--shared" in words
    names = sorted(names)
    text = _LINKED.format(
        marks=_marks(names),
        event="placeholder-loaded" if is_library else "placeholder-run",
        names=" ".join(names),
        journal="".join(f"\\{byte:03o}" for byte in os.fsencode(settings.journal)),
    )
    # CMake's install step fails unless it finds the search path that it asked for.
    flags = [word for word in words if word.startswith(("-Wl,-rpath,", "-Wl,-rpath="))]
    if is_library:
        flags.append("-shared")
    _gcc([*flags, "-fPIC", "-w", "-x", "c"], text, output, settings)


def _marks(names: Iterable[str]) -> str:
    return " ".join(f"wheelforge-placeholder:{name}" for name in sorted(names))


def _gcc(flags: list[str], text: str, output: Path, settings: LauncherSettings) -> None:
    command = [f"{settings.real_folder(KIT)}/bin/gcc", *flags, "-", "-o", str(output)]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:
        raise StepFailed(1, done.stderr)
