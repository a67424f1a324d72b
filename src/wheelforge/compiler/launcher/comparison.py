"""`force-targets`: compiling a source for the project's own targets too, to see what the forced ones lose.

Nothing that is made here reaches the wheel. cicc's steps go through the cache, and their output is judged
anew each time.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from .cache import make_key
from .dry_run import DryRun, Step, ask_nvcc, program_name, reads_other_file, restoring_variables
from .losses import Program, emptied_kernels, lost_branches
from .options import option_value, source_files
from .preprocessed import MARKER, Preprocessed
from .settings import SITE_PACKAGES, LauncherSettings
from .stages import Stage, host_outputs
from .steps import StepFailed, run
from .target_flags import TargetFlags

Report = dict[str, object]
"""A value of the journal's `compared` event."""

_LIBRARY_FOLDERS = (f"{SITE_PACKAGES}/", "/packages/", "/python/")
_ARCH = "-D__CUDA_ARCH__="
_ARCH_LIST = "-D__CUDA_ARCH_LIST__="
# cicc's options that choose the kind of output, and those that name files.
_OUTPUT_KINDS = re.compile(
    r"-g|-O\d|--debug_mode|--Ofast-compile=.*|-generate-line-info|-show-src|--emit-optix-ir|-lto|-gen-opt-lto"
    r"|--gen_module_id_file"
)
_FILE_OPTIONS = re.compile(r"-o|-olto|--(module_id|gen_c|stub|gen_device|include)_file_name")
_ALWAYS_INLINE = re.compile(rb"\b(?:__)?always_inline(?:__)?\b")
_OPTIMISED = ("-generate-line-info",)
_DEBUG = ("--debug_mode", "-g", "-O0")


def compare_targets(own: TargetFlags, command: Sequence[str], settings: LauncherSettings) -> list[Report]:
    """Report on each source of the forced `command`, for each target that the project did not ask for."""
    with restoring_variables(), tempfile.TemporaryDirectory() as folder:
        return _NvccCall(command, Path(folder), settings).compare(own)


def reference_for(forced: str, own: Sequence[str]) -> str | None:
    """Choose the project's architecture that a forced one must match: what its GPU would have run.

    That is the newest plain one up to it, or else the oldest. None if that GPU has code of its own.
    """
    if forced in own or f"{forced}a" in own or f"{forced}f" in own:
        return None
    plain = sorted((arch for arch in own if arch.isdecimal()), key=int)
    older = [arch for arch in plain if int(arch) <= _number(forced)]
    return older[-1] if older else next(iter(plain), None)


class _NvccCall:
    """One call of nvcc, whose steps can be asked for with any architecture."""

    def __init__(self, command: Sequence[str], scratch: Path, settings: LauncherSettings) -> None:
        flags = TargetFlags(command[1:])
        self._command = [command[0], *flags.other_words]
        self._forced = flags.architectures
        self._scratch = scratch
        self._settings = settings

    def compare(self, own: TargetFlags) -> list[Report]:
        """Compare each forced architecture with the one of the project's own that it stands in for."""
        own_archs = own.architectures
        if own.arch in ("all", "all-major"):
            steps = _device_steps(self._dry_run(own.arch))
            own_archs = [(option_value(cicc, "-arch") or "").removeprefix("compute_") for _, cicc in steps]
        pairs = {arch: own_arch for arch in self._forced if (own_arch := reference_for(arch, own_archs))}
        archs = sorted({*pairs, *pairs.values()}, key=_number)
        dry_runs = {}
        for arch in archs:
            dry_run = self._dry_run_for(arch)
            if dry_run is None:
                return self._refusals(pairs)
            dry_runs[arch] = dry_run
        if not dry_runs:
            return []
        env = dry_runs[archs[0]].env
        os.environ.update(env)
        toolkit = ("/toolchain/", "/usr/", self._settings.stable_path(env.get("TOP", "/usr")))

        # CUB and Thrust put this list into their kernels' names, which must agree.
        arch_list = ",".join(dict.fromkeys(f"{_number(arch)}0" for arch in archs))
        # Each text is compiled for one architecture, so that like source gives like code.
        newest_ciccs = [cicc for _, cicc in _device_steps(dry_runs[archs[-1]])]
        views: dict[str, list[_SourceView]] = {}
        for arch in archs:
            macros = {_ARCH: f"{_number(arch)}0", _ARCH_LIST: arch_list}
            views[arch] = [
                _SourceView(_with_macros(preprocess, macros), cicc, self._scratch, toolkit, self._settings)
                for (preprocess, _), cicc in zip(_device_steps(dry_runs[arch]), newest_ciccs, strict=True)
            ]
        reports = []
        known: dict[tuple[str, str], Report] = {}
        for arch, own_arch in pairs.items():
            for forced_view, own_view in zip(views[arch], views[own_arch], strict=True):
                if found := _compare(own_view, forced_view, known):
                    reports.append({"source": own_view.source, "own": own_arch, "forced": arch, **found})
        return reports

    def _refusals(self, pairs: dict[str, str]) -> list[Report]:
        """Report for each source and pair of architectures that they could not be compared."""
        error = "nvcc refuses the call for one target alone"
        reports: list[Report] = []
        for source in source_files(self._command[1:]):
            name = self._settings.stable_path(source)
            for arch, own_arch in pairs.items():
                reports.append({"source": name, "own": own_arch, "forced": arch, "error": error})
        return reports

    def _dry_run_for(self, arch: str) -> DryRun | None:
        """Ask for one architecture's steps. If the toolkit lacks it, take those of the nearest forced one."""
        nearest = min(self._forced, key=lambda forced: abs(_number(forced) - _number(arch)))
        return self._dry_run(f"compute_{arch}") or self._dry_run(f"compute_{_number(nearest)}")

    def _dry_run(self, arch: str) -> DryRun | None:
        return ask_nvcc([*self._command, f"-arch={arch}"], self._scratch)


class _SourceView:
    """One source as one architecture sees it."""

    def __init__(
        self, preprocess: Step, cicc: Step, parent: Path, toolkit: tuple[str, ...], settings: LauncherSettings
    ) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=parent))
        self._settings = settings.with_folder(parent, "/scratch")
        self._preprocess = preprocess
        self._cicc = _without_files(cicc)
        self._toolkit = toolkit
        self.source = settings.stable_path(option_value(cicc, "--orig_src_path_name") or "")

    def is_toolkit(self, file: str) -> bool:
        return file.startswith(self._toolkit)

    def is_project(self, file: str) -> bool:
        return not file.startswith((*self._toolkit, *_LIBRARY_FOLDERS))

    @cached_property
    def digest(self) -> str:
        """A hash of the preprocessed text outside the toolkit's headers."""
        pieces = MARKER.split(b"\n" + self._text)
        is_toolkit = {
            file: self.is_toolkit(self._stable_path(os.fsdecode(file))) for file in set(pieces[2::4])
        }
        kept = [text for file, text in zip(pieces[2::4], pieces[4::4], strict=True) if not is_toolkit[file]]
        return make_key([b" ".join(b" ".join(kept).split())])

    @cached_property
    def optimised(self) -> Program:
        """The source's PTX, optimised as in the wheel."""
        return self._compile(self._text, _OPTIMISED)

    @cached_property
    def debug(self) -> Program:
        """The source's PTX with code for each statement, and with no function inlined."""
        return self._compile(_ALWAYS_INLINE.sub(b"unused", self._text), _DEBUG)

    @cached_property
    def _text(self) -> bytes:
        output = self._folder / "source.ii"
        step = list(self._preprocess)
        step[step.index("-o") + 1] = str(output)
        run([*step, *self._settings.prefix_maps()], self._settings)
        return Preprocessed(output.read_bytes(), self._settings).text

    def _compile(self, text: bytes, options: Sequence[str]) -> Program:
        source, ptx, module_id = (self._folder / name for name in ("source.ii", "source.ptx", "module_id"))
        source.write_bytes(text)
        # Private symbols have the id in their names.
        module_id.write_text("_compared")
        files = ["--module_id_file_name", str(module_id), *host_outputs(self._folder), str(source)]
        outputs = ["-o", "--stub_file_name"]
        cicc = Stage([*self._cicc, *options, *files, "-o", str(ptx)], outputs, self._folder, self._settings)
        if reads_other_file(self._cicc):
            cicc.run()
        else:
            cicc.run_cached()
        return Program(os.fsdecode(ptx.read_bytes()), self._stable_path)

    def _stable_path(self, file: str) -> str:
        return self._settings.stable_path(file.removeprefix("/proc/self/cwd/"))


def _compare(own: _SourceView, forced: _SourceView, known: dict[tuple[str, str], Report]) -> Report:
    """Find what the forced view loses. Each pair of different texts is compiled and judged only once."""
    found: Report = {}
    try:
        texts = (own.digest, forced.digest)
        if own.digest == forced.digest:
            return {}
        if texts in known:
            return known[texts]
        known[texts] = found
        emptied = emptied_kernels(own.optimised, forced.optimised, own.is_toolkit)
        found["emptied"] = emptied
        branches = lost_branches(own.debug, forced.debug, emptied)
        found["branches"] = [
            {"function": function, "file": file, "line": line, "has_fallback": has_fallback}
            for function, (file, line), has_fallback in branches
            if own.is_project(file)
        ]
    except StepFailed as failure:
        if failure.was_killed:
            raise
        lines = failure.output.decode(errors="replace").splitlines()
        found["error"] = next((line for line in lines if "error" in line), "the compiler failed")
    return found


def _device_steps(dry_run: DryRun | None) -> Iterator[tuple[Step, Step]]:
    """Pair each run of the preprocessor with the first cicc that reads its output."""
    unread = {}
    for step in filter(None, dry_run.steps if dry_run else []):
        if "-E" in step:
            unread[option_value(step, "-o")] = step
        elif program_name(step) == "cicc":
            yield from ((unread.pop(word), step) for word in step if word in unread)


def _with_macros(step: Step, values: dict[str, str]) -> Step:
    changed = []
    for word in step:
        start = word.partition("=")[0] + "="
        changed.append(start + values[start] if start in values else word)
    return changed


def _without_files(cicc: Step) -> Step:
    """Drop the input, the outputs, and the options that choose their kind."""
    kept = []
    words = iter(cicc)
    for word in words:
        if _FILE_OPTIONS.fullmatch(word):
            next(words, None)
        elif not word.endswith(".ii") and not _OUTPUT_KINDS.fullmatch(word):
            kept.append(word)
    return kept


def _number(arch: str) -> int:
    return int(arch.rstrip("af"))
