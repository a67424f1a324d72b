"""The journal: one line for each thing that wheelforge must know of a build's compiler calls.

| Event | Value |
|---|---|
| `reused`, `compiled`, `damaged` | The key of a cache entry |
| `succeeded`, `failed` | A call's sources and output, as JSON |
| `forced` | A call's sources, and its targets before and after `force-targets`, as JSON |
| `compared` | What a source loses on a forced target against the project's own, as JSON |
| `targets-missing` | A source whose kernels lack targets of the cell, as JSON |
| `device-code` | The size and hash of a fatbin, cubin or PTX file that was made |
| `step` | With `--profile`: what one step took and made, as JSON |
| `unused-bindings` | With `--profile`: a source that needs no `torch/extension.h`, as JSON |
| `cuda-file` | In a part: a CUDA file that can be dealt out, as JSON |
| `share-compiled` | In a part: the names of CUDA files that it compiled |
| `placeholder-linked`, `-loaded`, `-run` | In a part: the CUDA files whose placeholders were so used |
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from .options import option_value, source_files
from .settings import Settings


def note(settings: Settings, event: str, *values: str) -> None:
    lines = "".join(f"{event} {value}\n" for value in values)
    # One write, so that the lines of calls that run side by side do not mix.
    with Path(settings.journal).open("ab", buffering=0) as journal:
        journal.write(lines.encode())


def note_call(settings: Settings, words: Sequence[str], failed: bool) -> None:
    """Calls that only preprocess or check syntax make nothing that a wheel could lack."""
    if not {"-E", "-M", "-MM", "-fsyntax-only"}.isdisjoint(words):
        return
    output = option_value(words, "-o", "--output-file")
    call = {
        "sources": [stable_path(settings, source) for source in source_files(words)],
        "output": output and stable_path(settings, output),
        "folder": settings.stable(str(Path.cwd())),
    }
    note(settings, "failed" if failed else "succeeded", json.dumps(call))


def stable_path(settings: Settings, path: str) -> str:
    """Return the absolute path, with its folder called by its stable name."""
    return settings.stable(os.path.abspath(path))  # noqa: PTH100 (Path.resolve would follow links into our folders)
