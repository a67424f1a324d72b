"""Running one compiler process: in a job slot, and through the cache."""

import contextlib
import fcntl
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from . import store
from .settings import Settings

# With these, a result depends on more than the preprocessed text, or there is more to it than the object.
UNCACHEABLE = re.compile(
    r"^@|=native|^-(v|S|E|M|MM|B.*|wrapper|specs.*|save-temps.*|gsplit-dwarf|-coverage|W[ap],.*|Xassembler)$"
    r"|^-f(profile|auto-profile|test-coverage|plugin|module|dump|stack-usage|syntax-only|callgraph|pch)"
)
_INCLUDES_BYTES = re.compile(rb"\.incbin|\.include\b")


class StepFailed(Exception):
    def __init__(self, returncode: int, output: bytes) -> None:
        self.returncode, self.output = returncode, output


@contextlib.contextmanager
def job_slots(settings: Settings, most: int = 1) -> Iterator[int]:
    """At least one of the machine's job slots. They bound the product of cells, jobs and threads."""
    while True:
        with contextlib.ExitStack() as stack:
            taken = 0
            for number in range(settings.jobs):
                if taken < most:
                    slot = stack.enter_context(Path(settings.slots, str(number)).open())
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        taken += 1
            if taken:
                yield taken
                return
        time.sleep(0.02)


def run_directly(command: Sequence[str], settings: Settings, targets: int = 1) -> int:
    """nvcc gets a thread for each slot that is free, up to its number of targets."""
    with job_slots(settings, targets) as taken:
        threads = [f"--threads={taken}"] if taken > 1 else []
        returncode = subprocess.call([*command, *threads], close_fds=False)
    return _checked(command, returncode, b"", allow_failure=True)


def run(command: Sequence[str], settings: Settings, cwd: Path | None = None) -> bytes:
    """Return what the command printed, or raise StepFailed."""
    with job_slots(settings):
        done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    _checked(command, done.returncode, done.stdout)
    return done.stdout


def run_cached(
    command: Sequence[str],
    settings: Settings,
    inputs: Iterable[str | bytes],
    outputs: Mapping[str, Path],
    cwd: Path | None = None,
) -> tuple[str, bytes]:
    """The key, and what was printed. The inputs must hold all but the program that decides the outputs."""
    key = store.make_key([settings.toolchain, program_identity(command[0], settings), *inputs])
    printed, event = store.fetch(settings, key, outputs), "reused"
    if printed is None:
        printed, event = run(command, settings, cwd), "compiled"
        store.keep(settings, key, outputs, printed)
    store.note(settings, event, key)
    return key, printed


def reads_other_files(text: bytes) -> bool:
    """Whether inline assembly may pull in a file that the preprocessor never saw."""
    return (b".incbin" in text or b".include" in text) and _INCLUDES_BYTES.search(text) is not None


def without_search_paths(command: Sequence[str]) -> list[str]:
    """The words that still matter once the preprocessor's output is known."""
    kept: list[str] = []
    words = iter(command)
    for word in words:
        if word in ("-I", "-D", "-U", "-isystem", "-idirafter", "-iquote", "-MF", "-MT", "-MQ", "-o"):
            next(words, None)
        elif not word.startswith(("-I", "-D", "-U", "-isystem", "-idirafter", "-ffile-prefix-map=")):
            kept.append(word)
    return kept


def macro_flags(command: Sequence[str]) -> list[str]:
    return [
        word + following if word in ("-D", "-U") else word
        for word, following in zip(command, [*command[1:], ""], strict=True)
        if word.startswith(("-D", "-U"))
    ]


def program_identity(name: str, settings: Settings) -> str | bytes:
    path = shutil.which(name) or name
    stable = settings.stable(path)
    return Path(stable).name if stable.startswith("/toolchain") else Path(path).read_bytes()


def _checked(command: Sequence[str], returncode: int, output: bytes, allow_failure: bool = False) -> int:
    if returncode < 0:
        death = f"error: '{Path(command[0]).name}' died due to signal {-returncode}\n"
        raise StepFailed(128 - returncode, output + death.encode())
    if returncode and not allow_failure:
        raise StepFailed(returncode, output)
    return returncode
