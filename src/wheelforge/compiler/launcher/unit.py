"""Compiling one CUDA source by nvcc's own steps.

The preprocessor always runs, once for each target, and every later step is keyed by the bytes that it reads.
So an edit that any one target can see is a miss for that target.
"""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from .device_code import note_device_code
from .keys import make_key
from .options import macro_flags, option_value
from .preprocessed import Preprocessed
from .recipe import Step, Target, Unit
from .settings import Settings
from .steps import run
from .tools import Tool

_Item = TypeVar("_Item")
_ID_WITH_PROCESS = re.compile(rb"(.*_)[0-9a-f]{8}_\d+")
_MAKES_ID = "--gen_module_id_file"
_CICC_OUTPUTS = ["-o", "-olto", "--stub_file_name"]


class UnitCompiler:
    def __init__(self, unit: Unit, output: str, scratch: Path, settings: Settings) -> None:
        self._unit = unit
        self._output = output
        self._scratch = scratch
        self._settings = settings
        self.files: dict[bytes, str] = {}
        """What the preprocessor read: each file's stable name and its real one."""
        self.printed: list[bytes] = []

    def compile(self) -> None:
        # cudafe++ takes longest, so the targets are preprocessed beside it.
        work: list[Callable[[], None]] = [self._split_off_host_code]
        for target in self._unit.targets:
            work.append(partial(self._preprocess, target.preprocess))
        self._side_by_side(lambda task: task(), work)

        targets = self._unit.targets
        if self._unit.cudafe is None:
            # Then the first cicc makes the module's id, which the others read.
            self._compile_naming_target(targets[0])
            targets = targets[1:]
        self._side_by_side(self._compile_target, targets)

    def _preprocess(self, step: Step) -> None:
        self.printed.append(run([*step, *self._settings.prefix_maps()], self._settings))
        output = Path(option_value(step, "-o") or "")
        preprocessed = Preprocessed(output.read_bytes(), self._settings)
        # NVIDIA's stages have no -ffile-prefix-map, and would write the real folders into line tables.
        output.write_bytes(preprocessed.text)
        self.files.update(preprocessed.real_names)

    def _split_off_host_code(self) -> None:
        """Run cudafe++, which also makes the id that goes into the names of the file's private symbols."""
        if self._unit.cudafe is None or self._unit.host_preprocess is None:
            return
        self._preprocess(self._unit.host_preprocess)
        # Older releases have the first cicc make the id, which would keep the others waiting.
        for target in self._unit.targets:
            target.cicc = _without(target.cicc, _MAKES_ID)
        cudafe = _without(self._unit.cudafe, _MAKES_ID)
        self._run_naming_step(cudafe, ["--gen_c_file_name"])

    def _compile_naming_target(self, target: Target) -> None:
        step = _without(target.cicc, _MAKES_ID)
        if "--stub_file_name" not in step:  # As with `-ptx`.
            step += host_outputs(self._scratch)
        self._run_naming_step(step, _CICC_OUTPUTS)
        self._assemble(target)

    def _run_naming_step(self, step: Step, outputs: list[str]) -> None:
        naming = self._tool([step[0], _MAKES_ID, *step[1:]], [*outputs, "--module_id_file_name"])
        self.printed.append(naming.run_cached())
        # A file without public symbols gets the time and the process id, so no two builds would be alike.
        id_file = naming.outputs["--module_id_file_name"]
        if with_process := _ID_WITH_PROCESS.fullmatch(id_file.read_bytes()):
            id_file.write_bytes(with_process[1] + self._lasting_id(step).encode())
            self.printed.append(self._tool(step, outputs).run_cached())

    def _lasting_id(self, step: Step) -> str:
        stable = self._settings.stable
        parts: list[str | bytes] = [stable(flag) for flag in macro_flags(self._unit.targets[0].preprocess)]
        if "--device-c" in step:
            # No two objects of one device link may have the same id. Paths alone do not tell them apart,
            # since all temporary folders have one stable name.
            text = next(Path(word) for word in step if word.endswith(".ii")).read_bytes()
            parts += [stable(option_value(step, "--orig_src_path_name") or ""), stable(self._output), text]
        return make_key(parts)[:16]

    def _compile_target(self, target: Target) -> None:
        self.printed.append(self._tool(target.cicc, _CICC_OUTPUTS).run_cached())
        self._assemble(target)

    def _assemble(self, target: Target) -> None:
        note_device_code(self._settings, Path(option_value(target.cicc, "-o") or ""))
        for step in target.ptxas:
            ptxas = self._tool(step, ["-o"])
            self.printed.append(ptxas.run_cached())
            # For a target that ships as PTX alone, ptxas only checks the text.
            for cubin in ptxas.outputs.values():
                note_device_code(self._settings, cubin)

    def _tool(self, step: Step, output_options: list[str]) -> Tool:
        return Tool(step, output_options, self._scratch, self._settings)

    def _side_by_side(self, work: Callable[[_Item], None], items: Iterable[_Item]) -> None:
        with ThreadPoolExecutor(self._settings.jobs) as pool:
            list(pool.map(work, items))


def host_outputs(scratch: Path) -> Step:
    """Return cicc's options for the host's part. Without them it ignores the module id's file."""
    words = []
    for name in ("gen_c", "stub", "gen_device"):
        words += [f"--{name}_file_name", f"{scratch}/unused.{name}"]
    return words


def _without(step: Step, option: str) -> Step:
    return [word for word in step if word != option]
