"""Compiling one CUDA file by taking nvcc's own steps, each through the cache.

The preprocessor always looks at the file, once for each target, and every later step is keyed by the bytes
that it reads. So an edit that any one target can see is a miss for that target.
"""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import python_free
from .preprocessed import includes_python, with_stable_names
from .recipe import Recipe, Step, after, read_recipe
from .settings import Settings
from .shortcut import Shortcut
from .steps import StepFailed, macro_flags, reads_other_files, run, run_cached, without_search_paths
from .store import make_key

_LEFT_TO_NVCC = re.compile(
    r"--?(v|verbose|dryrun|keep|keep-dir|save-temps|time|G|device-debug|(src|source)-in-ptx|fdevice-time-trace)"
)
# cudafe++ gives each kernel template this body. cicc's stub file replaces it for the instances it compiled.
_FALLBACK_LAUNCH = b"::cudaLaunchKernel(0, 0, 0, 0, 0, 0);"
_MISSING_KERNEL = b"wheelforge_kernel_was_not_compiled"


def compile_cuda(command: Sequence[str], settings: Settings) -> bool:
    """False if the command is not a plain compile of one file to one object."""
    words = [*command, *os.environ.get("NVCC_PREPEND_FLAGS", "").split()]
    words += os.environ.get("NVCC_APPEND_FLAGS", "").split()
    flags = {word.partition("=")[0] for word in words}
    if (
        not settings.store
        or any(map(_LEFT_TO_NVCC.fullmatch, flags))
        or not flags & {"-c", "--compile", "-dc", "--device-c"}
    ):
        return False
    with tempfile.TemporaryDirectory() as folder:
        recipe = read_recipe(command, Path(folder))
        if recipe is None:
            return False
        compilation = _Compilation(recipe, Path(folder), settings)
        shortcut = Shortcut(recipe, Path(folder), settings)
        printed = shortcut.take(compilation.object)
        if printed is None:
            if not compilation.compile():
                return False
            printed = b"".join(dict.fromkeys(compilation.printed))
            shortcut.keep(compilation.keys, compilation.files, printed)
    if recipe.dependency_file:
        target = after(command, "-MT", "--dependency-target-name") or str(compilation.object)
        names = [name.replace(" ", "\\ ") for name in (target, *sorted(compilation.files or shortcut.files))]
        Path(recipe.dependency_file).write_bytes(os.fsencode(f"{names[0]} : {' '.join(names[1:])}\n"))
    sys.stderr.buffer.write(b"".join(os.fsencode(line + "\n") for line in recipe.warnings) + printed)
    return True


class _Compilation:
    def __init__(self, recipe: Recipe, folder: Path, settings: Settings) -> None:
        self.recipe, self.folder, self.settings = recipe, folder, settings
        self.object = Path(after(recipe.host[0], "-o") or "")
        self.files: set[str] = set()
        self.keys: list[str] = []
        self.printed: list[bytes] = []
        os.environ.update({k: v for k, v in recipe.env.items() if k.endswith(("PATH", "_DIR"))})

    def compile(self) -> bool:
        """False if the preprocessed text does not hold all that the compiler will read."""

        def prepare(step: Step) -> bool:
            if not self._preprocess(step):
                return False
            if step is self.recipe.preprocess[0]:
                self._split_off_host_code()
            return True

        # cudafe++ takes longest, so the targets are preprocessed beside it.
        if not all(self._each(prepare, self.recipe.preprocess)):
            return False
        if not self._compile_without_python():
            self._each(self._device, self.recipe.cicc)
            self._host()
        return True

    def _preprocess(self, step: Step) -> bool:
        self.printed.append(run(step, self.settings))
        output = Path(after(step, "-o") or "")
        text, files = with_stable_names(output.read_bytes(), self.settings)
        output.write_bytes(text)
        self.files.update(files)
        return not reads_other_files(text)

    def _split_off_host_code(self) -> None:
        """Run cudafe++, which also makes the id that goes into the names of the file's private symbols."""
        (cudafe,) = self.recipe.cudafe
        # Older releases have the first cicc make it, which would keep the others waiting.
        for step in (cudafe, *self.recipe.cicc):
            step[:] = [word for word in step if word != "--gen_module_id_file"]
        naming = [cudafe[0], "--gen_module_id_file", *cudafe[1:]]
        self._tool(naming, ["--gen_c_file_name", "--module_id_file_name"])
        # A file without public symbols gets the time and the process id, so no two builds would be alike.
        id_file = Path(after(cudafe, "--module_id_file_name") or "")
        if with_pid := re.fullmatch(rb"(.*_)[0-9a-f]{8}_\d+", id_file.read_bytes()):
            macros = map(self.settings.stable, macro_flags(self.recipe.preprocess[0]))
            id_file.write_bytes(with_pid[1] + make_key(macros)[:16].encode())
            self._tool(cudafe, ["--gen_c_file_name"])

    def _compile_without_python(self) -> bool:
        """Take device code from a text that is the same for every Python. False where that is not sound."""
        if not includes_python(self.files):
            return False
        context = python_free.context(self.files, self.recipe.preprocess[0], self.settings)
        sources = [self._source(step) for step in self.recipe.cicc]
        host_source = Path(after(self.recipe.cudafe[0], "--gen_c_file_name") or "")
        originals = {path: path.read_bytes() for path in (*sources, host_source)}
        printed = len(self.printed)
        try:
            keys = {}
            for source in sources:
                text, keys[source] = python_free.strip(originals[source])
                source.write_bytes(text)
            host_source.write_bytes(_with_missing_kernels_marked(originals[host_source]))
            self._each(lambda step: self._device(step, context + keys[self._source(step)]), self.recipe.cicc)
            self._host()
            if _MISSING_KERNEL in self.object.read_bytes():
                raise python_free.NeedsPython("its Python-facing code instantiates a kernel")
        except (python_free.NeedsPython, StepFailed) as error:
            if isinstance(error, StepFailed) and error.returncode > 128:
                raise
            why = "it does not compile without Python's headers" if isinstance(error, StepFailed) else error
            name = after(self.recipe.cudafe[0], "--orig_src_file_name")
            self.printed[printed:] = [os.fsencode(f"wheelforge: {name} is compiled for each Python: {why}\n")]
            for path, text in originals.items():
                path.write_bytes(text)
            return False
        return True

    def _device(self, cicc: Step, source_key: str | None = None) -> None:
        outputs = ["-o", "--stub_file_name", *(["-olto"] if "-olto" in cicc else [])]
        self._tool(cicc, outputs, source_key)
        for ptxas in self.recipe.ptxas:
            if after(cicc, "-o") in ptxas:
                self._tool(ptxas, ["-o"])

    def _tool(self, step: Step, output_flags: Sequence[str], source_key: str | None = None) -> None:
        """Run one of NVIDIA's programs in the scratch folder, where no real path can reach its output."""
        outputs = {flag: Path(after(step, flag) or "") for flag in output_flags}
        unused = {after(step, "--gen_c_file_name"), after(step, "--gen_device_file_name")}
        read = [
            Path(word)
            for word in step
            if word.startswith(f"{self.folder}/")
            and Path(word) not in outputs.values()
            and word not in unused
        ]
        contents = [source_key if source_key and path.suffix == ".ii" else path.read_bytes() for path in read]
        command = self._relative(step)
        self._record(*run_cached(command, self.settings, [*command[1:], *contents], outputs, self.folder))

    def _host(self) -> None:
        (fatbinary,), (cudafe,), (host,) = self.recipe.fatbinary, self.recipe.cudafe, self.recipe.host
        self.printed.append(run(self._relative(fatbinary), self.settings, self.folder))
        read = (
            after(cudafe, "--gen_c_file_name"),
            after(cudafe, "--stub_file_name"),
            after(fatbinary, "--embedded-fatbin"),
        )
        inputs: list[str | bytes] = [
            *self._relative(without_search_paths(host))[1:],
            # These still reach the runtime's headers, which the stub file includes.
            *macro_flags(host),
            self.settings.stable(str(Path.cwd())),
            *((self.folder / (name or "")).read_bytes() for name in read),
        ]
        command = [*host, f"-ffile-prefix-map={self.folder}=."]
        self._record(*run_cached(command, self.settings, inputs, {"object": self.object}))

    def _record(self, key: str, printed: bytes) -> None:
        self.keys.append(key)
        self.printed.append(printed)

    def _relative(self, step: Step) -> Step:
        return [step[0], *(self.settings.stable(word.replace(f"{self.folder}/", "")) for word in step[1:])]

    def _source(self, cicc: Step) -> Path:
        return next(Path(word) for word in cicc if word.endswith(".ii"))

    def _each(self, work: Callable[[Step], object], steps: Sequence[Step]) -> list[object]:
        with ThreadPoolExecutor(self.settings.jobs) as pool:
            return list(pool.map(work, steps))


def _with_missing_kernels_marked(host_source: bytes) -> bytes:
    """Make the object name an undefined symbol if the host code uses a kernel that cicc never saw."""
    if b"__wrapper__device_stub_" in host_source and _FALLBACK_LAUNCH not in host_source:
        raise python_free.NeedsPython("this nvcc launches kernel templates in an unknown way")
    return host_source.replace(_FALLBACK_LAUNCH, b'__asm__ volatile(".globl %b");' % _MISSING_KERNEL)
