"""Going from a CUDA file straight to its object, where nothing that any target reads has changed.

Expanding macros is most of the preprocessor's work. With `-fdirectives-only` it still decides every `#if` and
looks for every header, in a third of the time. The key holds that text for each target, and the bytes of each
file that it names. The entry lists the steps that the file took, of which the last wrote the object.
"""

import json
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import store
from .preprocessed import includes_python, with_stable_names
from .recipe import Recipe, Step, after
from .settings import Settings
from .steps import StepFailed, macro_flags, program_identity, run, without_search_paths


class Shortcut:
    def __init__(self, recipe: Recipe, folder: Path, settings: Settings) -> None:
        self._settings = settings
        self.files: set[str] = set()
        self._key: str | None = None
        try:
            texts = [self._skim(recipe.preprocess[0])]
            if includes_python(self.files):
                return  # It would miss for every Python, and such files are the slowest to look at.
            with ThreadPoolExecutor(settings.jobs) as pool:
                texts += pool.map(self._skim, recipe.preprocess[1:])
        except StepFailed:
            return  # gcc refuses a few constructs in this mode, and a real error shows in the real run.
        steps = (
            *recipe.preprocess,
            *recipe.cudafe,
            *recipe.cicc,
            *recipe.ptxas,
            *recipe.fatbinary,
            *recipe.host,
        )
        words = [word for step in steps for word in (*without_search_paths(step), *macro_flags(step), "")]
        own = sorted((settings.stable(file), file) for file in self.files)
        self._key = store.make_key(
            [
                settings.toolchain,
                *(settings.stable(word.replace(f"{folder}/", "")) for word in (*words, str(Path.cwd()))),
                program_identity(recipe.host[0][0], settings),
                os.environ.get("SOURCE_DATE_EPOCH", ""),
                *texts,
                *(_content(file) for name, file in own if not name.startswith("/toolchain/")),
            ]
        )

    def take(self, target: Path) -> bytes | None:
        """Write the object and return what its steps printed, or None if they must be taken."""
        entry = self._key and store.fetch(self._settings, self._key, {})
        if not entry:
            return None
        keys, printed = json.loads(entry)
        if store.fetch(self._settings, keys[-1], {"object": target}) is None:
            return None
        for key in keys:
            store.note(self._settings, "reused", key)
        return os.fsencode(printed)

    def keep(self, keys: Sequence[str], files: Collection[str], printed: bytes) -> None:
        """`files` are those that the real preprocessor read: a `_Pragma` can lead it to others than ours."""
        if self._key and self.files.issuperset(files):
            store.keep(self._settings, self._key, {}, json.dumps([keys, os.fsdecode(printed)]).encode())

    def _skim(self, step: Step) -> str:
        run([*step, "-fdirectives-only"], self._settings)
        text, files = with_stable_names(Path(after(step, "-o") or "").read_bytes(), self._settings)
        self.files.update(files)
        return store.make_key([text])


def _content(file: str) -> bytes:
    """A `#line` directive may name a file that is not there."""
    return Path(file).read_bytes() if os.path.isfile(file) else b""  # noqa: PTH113 (Path's raises on a long name)
