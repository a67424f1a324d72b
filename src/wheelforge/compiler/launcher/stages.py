"""Compiling one CUDA source by nvcc's own steps: the preprocessor, cudafe++, cicc and ptxas.

Each target has a preprocessed text of its own, and every later step is keyed by the bytes that it reads.
So an edit that any one target can see is a miss for that target.
"""

import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import cache, journal
from .device_code import note_device_code
from .dry_run import SourceSteps, Step, TargetSteps
from .lookups import FileView
from .options import macro_flags, option_value
from .preprocessing import Text
from .settings import LauncherSettings
from .steps import run

_ID_WITH_PROCESS = re.compile(rb"(.*_)[0-9a-f]{8}_\d+")
_MAKES_ID = "--gen_module_id_file"
_CICC_OUTPUTS = ["-o", "-olto", "--stub_file_name"]
# cicc writes these two for debugging alone.
_UNUSED_OUTPUTS = ("--gen_c_file_name", "--gen_device_file_name")


class Stage:
    """One run of cudafe++, cicc, ptxas or fatbinary.

    It runs in the scratch folder, on files named relative to it, so that no real path can reach its output.
    """

    def __init__(
        self,
        step: Step,
        output_options: Sequence[str],
        scratch: Path,
        settings: LauncherSettings,
        text: Text | None = None,
    ) -> None:
        self._text = text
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
            if self._text and path == self._text.path:
                inputs.append(self._text.digest)
            elif word.startswith(f"{self._scratch}/") and path not in written:
                inputs.append(cache.make_key([path.read_bytes()]))
        return cache.step_key(self.command[0], inputs, self._settings)

    def run(self) -> bytes:
        """Run the stage without the cache, and return what it printed."""
        # cicc writes its working folder into line tables, by the name that PWD gives it.
        env = cache.step_environment() | {"PWD": "/proc/self/cwd"}
        printed = run(self.command, self._settings, self._scratch, env)
        self._deliver()
        return printed

    def run_cached(self) -> bytes:
        """Take the stage's outputs from the cache, or run it and store them. Return what it printed."""
        if self._settings.store is None:
            return self.run()
        key = self._key()
        printed = cache.fetch(self._settings, key, self.outputs)
        if printed is None and self._text and not self._text.is_written:
            self._text.write()
            return self.run_cached()
        if printed is None:
            printed = self.run()
            cache.keep(self._settings, key, self.outputs, printed)
        else:
            self._deliver()
            if self._settings.profile:
                journal.note_step(self._settings, self.command, self._scratch)
        return printed

    def _in_scratch(self, option: str, value: str) -> Path:
        """Return an output's path in the scratch folder, and redirect it there if it lies elsewhere.

        The last step of `-ptx`, `-cubin` or `-fatbin` writes to a place of the caller's.
        """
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
        """Copy the redirected outputs to where the caller wants them."""
        for path, destination in self._destinations.items():
            with path.open("rb") as made, destination.open("wb") as wanted:
                shutil.copyfileobj(made, wanted)


class SourceCompiler:
    """Takes the steps of one CUDA source. Their outputs are left in the scratch folder."""

    def __init__(self, steps: SourceSteps, output: str, scratch: Path, settings: LauncherSettings) -> None:
        self._steps = steps
        self._output = output
        self._scratch = scratch
        self._settings = settings
        self._printed: list[bytes] = []
        view = FileView(settings)
        preprocess = filter(None, [steps.host_preprocess, *(target.preprocess for target in steps.targets)])
        self.texts = [Text(step, view, settings) for step in preprocess]

    @property
    def files(self) -> set[str]:
        """The source and its headers."""
        return {file for text in self.texts for file in text.files}

    @property
    def printed(self) -> bytes:
        """What the steps printed. Each target's preprocessor and front end repeat the same warnings."""
        return b"".join(dict.fromkeys([*(text.printed for text in self.texts), *self._printed]))

    def compile(self) -> None:
        """Make the source's host text, and its PTX and cubins for each target."""
        # cudafe++ takes longest, so the targets are preprocessed beside it.
        work: list[Callable[[], None]] = [self._split_off_host_code]
        for target in self._steps.targets:
            work.append(self._text_of(target.preprocess).learn_digest)
        self._side_by_side(work)

        targets = self._steps.targets
        if self._steps.cudafe is None:
            # Then the first cicc makes the module's id, which the others read.
            self._compile_naming_target(targets[0])
            targets = targets[1:]
        self._side_by_side(partial(self._compile_target, target) for target in targets)

    def _text_of(self, step: Step) -> Text:
        """Return the text that a step of the preprocessor, cudafe++ or cicc writes or reads."""
        return next(text for text in self.texts if str(text.path) in step)

    def _split_off_host_code(self) -> None:
        """Run cudafe++, which also makes the id that goes into the names of the file's private symbols."""
        if self._steps.cudafe is None or self._steps.host_preprocess is None:
            return
        self._text_of(self._steps.host_preprocess).learn_digest()
        # Older releases have the first cicc make the id, which would keep the others waiting.
        for target in self._steps.targets:
            target.cicc = _without_naming(target.cicc)
        self._run_naming_step(_without_naming(self._steps.cudafe), ["--gen_c_file_name"])

    def _compile_naming_target(self, target: TargetSteps) -> None:
        """Compile the first target of a call without a host side. Its cicc makes the module's id."""
        step = _without_naming(target.cicc)
        if "--stub_file_name" not in step:  # As with `-ptx`.
            step += host_outputs(self._scratch)
        self._run_naming_step(step, _CICC_OUTPUTS)
        self._assemble(target)

    def _run_naming_step(self, step: Step, outputs: list[str]) -> None:
        """Run the step that makes the module's id, and again with a lasting id if that one is random."""
        naming = self._stage([step[0], _MAKES_ID, *step[1:]], [*outputs, "--module_id_file_name"])
        self._printed.append(naming.run_cached())
        # A file without public symbols gets the time and the process id, so no two builds would be alike.
        id_file = naming.outputs["--module_id_file_name"]
        if with_process := _ID_WITH_PROCESS.fullmatch(id_file.read_bytes()):
            id_file.write_bytes(with_process[1] + self._lasting_id(step).encode())
            self._printed.append(self._stage(step, outputs).run_cached())

    def _lasting_id(self, step: Step) -> str:
        """Make an id for the module that is the same in every build."""
        stable = self._settings.stable
        pieces: list[str | bytes] = [stable(flag) for flag in macro_flags(self._steps.targets[0].preprocess)]
        if "--device-c" in step:
            # No two objects of one device link may have the same id. Paths alone do not tell them apart,
            # since all temporary folders have one stable name.
            text = self._text_of(step).digest
            pieces += [stable(option_value(step, "--orig_src_path_name") or ""), stable(self._output), text]
        return cache.make_key(pieces)[:16]

    def _compile_target(self, target: TargetSteps) -> None:
        self._printed.append(self._stage(target.cicc, _CICC_OUTPUTS).run_cached())
        self._assemble(target)

    def _assemble(self, target: TargetSteps) -> None:
        """Run ptxas on the target's PTX, and note the device code of both."""
        note_device_code(self._settings, Path(option_value(target.cicc, "-o") or ""))
        for step in target.ptxas:
            ptxas = Stage(step, ["-o"], self._scratch, self._settings)
            self._printed.append(ptxas.run_cached())
            # For a target that ships as PTX alone, ptxas only checks the text.
            for cubin in ptxas.outputs.values():
                note_device_code(self._settings, cubin)

    def _stage(self, step: Step, output_options: list[str]) -> Stage:
        return Stage(step, output_options, self._scratch, self._settings, self._text_of(step))

    def _side_by_side(self, work: Iterable[Callable[[], None]]) -> None:
        with ThreadPoolExecutor(self._settings.jobs) as pool:
            list(pool.map(lambda task: task(), work))


def host_outputs(scratch: Path) -> Step:
    """Return cicc's options for the host's part. Without them it ignores the module id's file."""
    words = []
    for name in ("gen_c", "stub", "gen_device"):
        words += [f"--{name}_file_name", f"{scratch}/unused.{name}"]
    return words


def _without_naming(step: Step) -> Step:
    return [word for word in step if word != _MAKES_ID]
