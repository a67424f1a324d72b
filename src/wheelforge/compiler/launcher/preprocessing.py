"""nvcc's runs of the preprocessor, which are skipped where the hash of their text is already known.

The cache never holds the text, only its hash and the lookups that led to it. If each lookup finds what it
found then, the hash serves to look for the later steps. A step that has to run gets a fresh text.
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import cache, journal, options
from .dry_run import Step
from .gcc import PREPROCESSOR_VARIABLES, SEARCH_VARIABLES, Preprocessed, is_covered_by_key
from .lookups import LIBRARY, LOG_VARIABLE, FileView
from .settings import KIT, LauncherSettings
from .steps import last_step, run

_MEMBER = "lookups"


class Text:
    """The output of one run of the preprocessor."""

    def __init__(self, step: Step, view: FileView, settings: LauncherSettings) -> None:
        self._step = step
        self._view = view
        self._settings = settings
        self.path = Path(options.option_value(step, "-o") or "")
        self.is_written = False
        self.digest = ""
        self.files: list[str] = []
        """The source and the headers."""
        self.printed = b""
        as_compile = ["-c" if word == "-E" else word for word in step]
        self._is_plain = is_covered_by_key(as_compile, settings)
        has_logger = Path(settings.real_folder(KIT) or "", LIBRARY).is_file()
        self._may_be_skipped = self._is_plain and has_logger and settings.store is not None

    def learn_digest(self) -> None:
        """Take the hash from the cache if it still holds, and otherwise run the preprocessor."""
        if not (self._may_be_skipped and self._recall()):
            self.write()

    def write(self) -> None:
        """Run the preprocessor, unless it has run."""
        if self.is_written:
            return
        env = cache.step_environment(*PREPROCESSOR_VARIABLES) if self._is_plain else dict(os.environ)
        if not self._may_be_skipped:
            self._run(env)
            return
        with tempfile.NamedTemporaryFile() as log:
            self._run(env | {LOG_VARIABLE: log.name})
            with contextlib.suppress(OSError):  # Without the entry, the next build only preprocesses again.
                self._remember(Path(log.name).read_bytes())

    def _run(self, env: Mapping[str, str]) -> None:
        self.printed = run([*self._step, *self._settings.prefix_maps()], self._settings, env=env)
        preprocessed = Preprocessed(self.path.read_bytes(), self._settings)
        # NVIDIA's stages have no -ffile-prefix-map, and would write the real folders into line tables.
        self.path.write_bytes(preprocessed.text)
        self.digest = cache.make_key([preprocessed.text])
        self.files = preprocessed.files
        self.is_written = True

    def _remember(self, log: bytes) -> None:
        lookups = self._view.confirmed(log, str(self.path), self.files)
        if lookups is None:
            return
        fields = {
            "digest": self.digest,
            "answers": list(self._view.answers(lookups)),
            "lookups": self._packed(lookups),
            "files": self._packed(self.files),
            "printed": self._packed([os.fsdecode(self.printed)]),
            "seconds": last_step.cpu_seconds,
        }
        cache.write_entry(self._settings, self._key(), {_MEMBER: json.dumps(fields).encode()})

    def _recall(self) -> bool:
        try:
            fields = json.loads(cache.read_entry(self._settings, self._key(), [_MEMBER])[_MEMBER])
            if not self._view.has_answers(self._unpacked(fields["lookups"]), fields["answers"]):
                return False
        except (cache.NoEntryError, OSError):
            return False
        self.digest = fields["digest"]
        self.files = self._unpacked(fields["files"])
        self.printed = os.fsencode("\0".join(self._unpacked(fields["printed"])))
        journal.note_cost(self._settings, fields["seconds"], is_cached=True)
        if self._settings.profile:
            journal.note_step(self._settings, self._step, None)
        return True

    def _key(self) -> str:
        """Hash the call. The ending keeps the entry out of exports, since its paths are this machine's."""
        settings = self._settings
        inputs = [self._packed([str(Path.cwd()), *settings.prefix_maps()])]
        inputs.append(self._packed(os.environ.get(name, "unset") for name in SEARCH_VARIABLES))
        for option, value in options.parse(self._step[1:]):
            # A path in a macro reaches the text as it is.
            inputs.append(option + value if option == "-D" else self._packed([option, value]))
        return cache.step_key(self._step[0], inputs, settings) + ".lookups"

    def _packed(self, texts: Iterable[str]) -> str:
        """Join the texts, with a mark in the place of each folder that the next build has elsewhere."""
        packed = "\0".join(texts)
        for real, name in self._settings.moving_folders.items():
            packed = packed.replace(real, f"\1{name}\1")
        return packed

    def _unpacked(self, packed: str) -> list[str]:
        for real, name in self._settings.moving_folders.items():
            packed = packed.replace(f"\1{name}\1", real)
        return packed.split("\0")
