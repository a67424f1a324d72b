"""A call of gcc, and the output of its preprocessor.

A plain compile of one file goes through the cache, and gcc gets the call's own source.
"""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import cache, journal, options
from .device_code import note_toolkit_archives
from .settings import LauncherSettings
from .steps import StepFailed, run, run_directly, run_without_slot

MARKER = re.compile(rb'\n# (\d+) "([^"\\\n]*(?:\\.[^"\\\n]*)*)"([ \d]*)(?=\n)')
"""A line marker: the line, the file, and flags (1 where a file is entered, 2 on return to one)."""

SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
PREPROCESSOR_VARIABLES = (*SEARCH_VARIABLES, "SOURCE_DATE_EPOCH")
"""These reach an object only by way of the preprocessed text, which is in the key."""

# With these, gcc runs or writes something that no key covers.
_UNCOVERED_VARIABLES = (
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "LD_PRELOAD",
    "DEPENDENCIES_OUTPUT",
    "SUNPRO_DEPENDENCIES",
)
_STOPS_BEFORE_LINKING = ("-c", "-S", "-E", "-M", "-MM", "-fsyntax-only")
_SETS_TARGET_MACROS = re.compile(rb"#pragma GCC (target|optimize)")


class Preprocessed:
    """The text of one preprocessed source, and the files that it was made from."""

    def __init__(self, output: bytes, settings: LauncherSettings) -> None:
        self.real_names: dict[bytes, str] = {}
        """For the stable name of each file that the preprocessor opened, its real one."""

        @functools.cache
        def stable(file: bytes) -> bytes:
            return os.fsencode(settings.stable(os.fsdecode(file)))

        def rename(marker: re.Match[bytes]) -> bytes:
            line, file, flags = marker.groups()
            # Any other marker may come from `#line`, and name a file that was never read.
            opened = flags.startswith(b" 1") or marker.start() == 0
            if opened and not file.startswith(b"<"):
                self.real_names[stable(file)] = os.fsdecode(re.sub(rb"\\(.)", rb"\1", file))
            return b'\n# %b "%b"%b' % (line, stable(file), flags)

        self.text = MARKER.sub(rename, b"\n" + output)[1:]
        """The output, with stable folder names in its line markers."""

    @property
    def files(self) -> list[str]:
        return list(self.real_names.values())

    def real_name_at(self, position: int) -> str:
        """Return the real name of the file that the text at this position comes from."""
        start = self.text.rfind(b"\n# ", 0, position)
        marker = MARKER.match(self.text, max(start, 0))
        name = marker[2] if marker else b""
        return self.real_names.get(name, os.fsdecode(name))


def run_gcc(command: Sequence[str], settings: LauncherSettings) -> None:
    """Run a call of gcc: through the cache if it is a plain compile, and otherwise as it is."""
    command = [*command, *_fixed_seed(command, settings)]
    words = options.with_response_files(command[1:])
    refuse_native(words)
    if settings.seeks_headers or settings.patched_sources:
        from .tuning import examine_host_source  # Other builds need not load it.

        examine_host_source([command[0], *words], settings)
    if _may_be_cached(command, settings):
        _compile_through_cache(command, settings)
        return
    mapped = [*command, *settings.prefix_maps()]
    if not set(_STOPS_BEFORE_LINKING).isdisjoint(words) or options.precompiles_header(words):
        run_directly(mapped, settings)
    elif any(not option for option, _ in options.parse(words)):
        run_without_slot(mapped, settings)  # Links are short.
        note_toolkit_archives(words, settings)
    else:
        run_without_slot(command, settings)  # A query, such as `--version`.


def refuse_native(words: Sequence[str]) -> None:
    """Raise StepFailed if the flags ask for code that is tied to this machine's CPU."""
    for option in ("-march=", "-mcpu="):
        given = [word for word in words if word.startswith(option)]
        if given and given[-1].startswith(f"{option}native"):
            level = "armv8.2-a" if os.uname().machine == "aarch64" else "x86-64-v3"
            message = (
                f"wheelforge: error: {given[-1]} ties the wheel to this machine's CPU, and other machines "
                'would stop with "illegal instruction". Turn the flag off in the project\'s options, '
                f"or name a CPU level such as -march={level}\n"
            )
            raise StepFailed(1, message.encode())


def _uses_lto(command: Sequence[str]) -> bool:
    return any(word.startswith("-flto") for word in command)


def _fixed_seed(command: Sequence[str], settings: LauncherSettings) -> list[str]:
    """Return a `-frandom-seed` flag for link-time optimisation, which puts a random number into names."""
    if not _uses_lto(command) or any(word.startswith("-frandom-seed") for word in command):
        return []
    output = options.option_value(command, "-o") or ""
    return [f"-frandom-seed={cache.make_key([settings.stable(output)])[:16]}"]


def is_covered_by_key(command: Sequence[str], settings: LauncherSettings) -> bool:
    """Whether the toolchain's gcc compiles one file, and no option or variable has it do anything else."""
    if not options.is_plain_compile(command[1:]) or not cache.is_our_compiler(command[0], settings):
        return False
    return not any(name in os.environ for name in _UNCOVERED_VARIABLES)


def _may_be_cached(command: Sequence[str], settings: LauncherSettings) -> bool:
    if not is_covered_by_key(command, settings):
        return False
    # A probe writes to /dev/null, where nothing can be read back.
    output = _output(command)
    return output.is_file() or (str(output) != "-" and not output.exists())


def _output(command: Sequence[str]) -> Path:
    return Path(dict(options.parse(command[1:]))["-o"])


def _compile_through_cache(command: Sequence[str], settings: LauncherSettings) -> None:
    outputs = {"object": _output(command)}
    preprocessed = _preprocess(command, settings) if settings.store else None
    key = _key(command, preprocessed, settings) if preprocessed else None
    printed = cache.fetch(settings, key, outputs) if key else None
    if printed is None:
        printed, embeds_files = _compile(command, settings)
        # A header that was edited meanwhile may or may not be in the object.
        if key and preprocessed and not embeds_files and key == _key(command, preprocessed, settings):
            cache.keep(settings, key, outputs, printed)
    elif settings.profile:
        journal.note_step(settings, command, None)
    sys.stderr.buffer.write(printed)


def _compile(command: Sequence[str], settings: LauncherSettings) -> tuple[bytes, bool]:
    """Run gcc. Return what it printed, and whether the assembler read a further file, as for `.incbin`."""
    env = cache.step_environment(*PREPROCESSOR_VARIABLES)
    with tempfile.NamedTemporaryFile() as listing:
        # With -pipe the assembler's own input is no file, so it is not among those that it lists.
        asks_assembler = ["-pipe", "-Xassembler", f"--MD={listing.name}"]
        printed = run([*command, *settings.prefix_maps(), *asks_assembler], settings, env=env)
        rule = os.fsdecode(Path(listing.name).read_bytes())
    _, *listed = re.findall(r"(?:\\.|[^\s\\])+", rule)
    # It also lists the name in the `.file` line, without opening it.
    source_name = Path(options.source_files(command[1:])[0]).name.replace(" ", "\\ ")
    return printed, any(name != source_name for name in listed)


def _preprocess(command: Sequence[str], settings: LauncherSettings) -> Preprocessed | None:
    """Preprocess the call's source, and write its dependency file if it asks for one. None on an error."""
    at = command.index("-o")
    words = [*command[:at], *command[at + 2 :], *settings.prefix_maps()]
    if "-MF" in command and "-MT" not in command and "-MQ" not in command:
        words += ["-MQ", command[at + 1]]
    with tempfile.NamedTemporaryFile() as file:
        try:
            # With -fpch-preprocess, the text says where gcc would take a precompiled header.
            run([*words, "-E", "-fpch-preprocess", "-o", file.name], settings)
        except StepFailed:
            return None
        return Preprocessed(Path(file.name).read_bytes(), settings)


def _key(command: Sequence[str], preprocessed: Preprocessed, settings: LauncherSettings) -> str | None:
    """Make the compile's key. None if the compile may read something that the preprocessor did not."""
    text = preprocessed.text
    if b"#pragma GCC pch_preprocess" in text:
        return None
    # These define macros such as __AVX2__ when gcc only preprocesses, but not always when it compiles.
    for pragma in _SETS_TARGET_MACROS.finditer(text):
        if not settings.in_toolchain(preprocessed.real_name_at(pragma.start())):
            return None
    flags = map(settings.stable, options.after_preprocessing(command[1:]))
    inputs: list[str | bytes] = [cache.make_key(flags), text]
    # An LTO object holds the real working folder, which no prefix map reaches, and the link reads it.
    if _uses_lto(command):
        inputs.append(str(Path.cwd()))
    # The text lacks comments and spacing, which reach the object as columns in debug data.
    for file in preprocessed.files:
        if not settings.in_toolchain(file):
            try:
                inputs.append(Path(file).read_bytes())
            except OSError:
                return None
    return cache.step_key(command[0], inputs, settings)
