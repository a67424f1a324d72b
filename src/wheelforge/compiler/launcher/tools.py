"""Running one of NVIDIA's compiler stages through the cache.

Each runs in the scratch folder, on files named relative to it, so that no real path can reach its output.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

from . import journal, store
from .keys import step_environment, step_key
from .measuring import note_step
from .options import option_value
from .recipe import Step
from .settings import Settings
from .steps import run

# cicc writes these two for debugging alone.
_UNUSED_OUTPUTS = ("--gen_c_file_name", "--gen_device_file_name")


class Tool:
    def __init__(self, step: Step, output_options: Sequence[str], scratch: Path, settings: Settings) -> None:
        self._scratch = scratch
        self._settings = settings
        self._destinations: dict[Path, Path] = {}
        self.outputs: dict[str, Path] = {}
        self._step = list(step)
        for option in output_options:
            if value := option_value(step, option):
                self.outputs[option] = self._in_scratch(option, value)
        self.command = [step[0]]
        for word in self._step[1:]:
            self.command.append(settings.stable(word.replace(f"{scratch}/", "")))

    def _key(self) -> str:
        """Hash the options, and the content of each file that the step reads."""
        written = {*self.outputs.values()}
        written |= {Path(option_value(self._step, option) or "") for option in _UNUSED_OUTPUTS}
        inputs: list[str | bytes] = ["\0".join(self.command[1:])]
        for word in self._step:
            path = Path(word)
            if word.startswith(f"{self._scratch}/") and path not in written:
                inputs.append(path.read_bytes())
        return step_key(self.command[0], inputs, self._settings)

    def _fetch(self, key: str) -> bytes | None:
        """Take the outputs from the cache and return what the step printed, or None if they are not there."""
        printed = store.fetch(self._settings, key, self.outputs)
        if printed is not None:
            journal.note(self._settings, "reused", key)
            if self._settings.profile:
                note_step(self._settings, self.command, self._scratch)
            self._deliver()
        return printed

    def run(self) -> bytes:
        # cicc writes its working folder into line tables, by the name that PWD gives it.
        env = step_environment() | {"PWD": "/proc/self/cwd"}
        printed = run(self.command, self._settings, self._scratch, env)
        self._deliver()
        return printed

    def run_cached(self) -> bytes:
        if self._settings.store is None:
            return self.run()
        key = self._key()
        printed = self._fetch(key)
        if printed is None:
            printed = self.run()
            store.keep(self._settings, key, self.outputs, printed)
            journal.note(self._settings, "compiled", key)
        return printed

    def _in_scratch(self, option: str, value: str) -> Path:
        """The last step of `-ptx`, `-cubin` or `-fatbin` writes to a place of the caller's."""
        if value.startswith(f"{self._scratch}/"):
            return Path(value)
        path = self._scratch / f"result-{Path(value).name}"
        self._destinations[path] = Path(value)
        if option in self._step:
            self._step[self._step.index(option) + 1] = str(path)
        else:
            self._step[self._step.index(f"{option}={value}")] = f"{option}={path}"
        return path

    def _deliver(self) -> None:
        for path, destination in self._destinations.items():
            with path.open("rb") as made, destination.open("wb") as wanted:
                shutil.copyfileobj(made, wanted)
