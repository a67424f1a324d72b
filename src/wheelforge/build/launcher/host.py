"""Compiling one C or C++ file through the cache."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .preprocessed import with_stable_names
from .settings import Settings
from .steps import UNCACHEABLE, reads_other_files, run, run_cached, without_search_paths

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".C")


def compile_host(command: Sequence[str], settings: Settings) -> bool:
    """False if the command is not a plain compile of one file to one object."""
    flags = without_search_paths(command[1:])
    plain = (
        settings.store
        and command.count("-o") == 1
        and "-c" in flags
        and sum(word.endswith(_SOURCES) for word in flags) == 1
        and not any(UNCACHEABLE.search(word) or word.endswith("-header") for word in flags)
        and ("-MF" in command or not {"-MD", "-MMD"} & set(flags))
    )
    if not plain:
        return False
    at = command.index("-o")
    output = command[at + 1]
    with tempfile.NamedTemporaryFile() as file:
        # This also writes the dependency file, where the command asks for one.
        target = ["-MT", output] if "-MF" in command and not {"-MT", "-MQ"} & set(command) else []
        run([*command[:at], *command[at + 2 :], *target, "-E", "-o", file.name], settings)
        text, _ = with_stable_names(Path(file.name).read_bytes(), settings)
    if reads_other_files(text):
        return False
    words = [settings.stable(word) for word in flags]
    _, printed = run_cached(command, settings, [*words, text], {"object": Path(output)})
    sys.stderr.buffer.write(printed)
    return True
