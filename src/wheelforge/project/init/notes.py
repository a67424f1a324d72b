"""What `init` finds: settings for the matrix, and notes on build files' lines that conflict with it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from wheelforge.cuda import Target, parse_targets
from wheelforge.project.init.files import File
from wheelforge.support.errors import InputError

_VARIABLE = r"(?:CMAKE_)?CUDA_ARCHITECTURES|CUDAARCHS|TORCH_CUDA_ARCH_LIST"
_ITEM = r"(?:[0-9][0-9.]{1,3}[af]?(?:-real|-virtual|\+PTX)?|native|all-major|all)\b"
_ASSIGNED = re.compile(
    rf"""(?:{_VARIABLE})(?::STRING)?["'\]}}\s=:]{{1,40}}({_ITEM}(?:[;\s"]{{1,40}}{_ITEM})*)"""
)
_FLAG = re.compile(r"""(?:\barch|-architecture)[= "',]{1,4}(?:(?:compute|sm)_[0-9]|native\b|all\b)""")
_CODE = re.compile(r"\b(?:sm_|(?<=code=)compute_|(?<=,)compute_)[0-9]{2,3}[af]?\b")
_SHORTHAND = re.compile(r"""-(?:arch|gpu-architecture)[= "',]{1,4}sm_([0-9]{2,3}[af]?)\b""")
_GUARD = re.compile(
    r"\bif\s*\(\s*NOT\s+(?:DEFINED\s+)?(?:CMAKE_CUDA_ARCHITECTURES|ENV\{CUDAARCHS)", re.IGNORECASE
)
_DOWNLOAD = re.compile(r"\b(?:urlretrieve|urlopen|requests\.get)\(")
_FETCH = re.compile(
    r"\b(?:GIT_REPOSITORY|GITHUB_REPOSITORY)\b|\bURL\s+\"?https?:|\bfile\s*\(\s*DOWNLOAD|\"gh:"
)
_ASKS_GPU = re.compile(r"get_device_capability\(|nvidia-smi|__nvcc_device_query")
_PROSE = re.compile(r"""\s*f?["'](?:[A-Za-z][a-z]+,? ).*(?:[a-z]{2} [a-z]{2,} |\.["'],?$)""")
_NATIVE_CPU = re.compile(r"-m(?:arch|cpu)=native")

ADVICE = {
    "fixed-targets": (
        "This fixes the targets, so the matrix sets force-targets. A project of your own can take them "
        "from $CUDAARCHS, $TORCH_CUDA_ARCH_LIST or $WHEELFORGE_GENCODE instead."
    ),
    "default-targets": "This default can win over $CUDAARCHS, so the matrix sets CMAKE_CUDA_ARCHITECTURES.",
    "prebuilt-wheel": "This downloads a prebuilt wheel in place of compiling, and must be switched off.",
    "download": "This downloads files that the lock does not pin, so the matrix allows the network.",
    "asks-gpu": "This asks the builder's GPU. The build answers with the matrix's targets.",
    "native-cpu": "With this flag the wheel needs a CPU like the builder's, so it must be switched off.",
}


@dataclass(frozen=True)
class Note:
    """A line of a build file that conflicts with the matrix."""

    code: str
    """A key of ADVICE."""
    path: str
    line: int
    text: str
    targets: tuple[Target, ...] = ()
    """The targets that the line fixes, where they can be read."""


@dataclass(frozen=True)
class Setting:
    """One value of a first matrix, and the reason for it."""

    key: str
    value: str | bool | tuple[str, ...]
    why: str
    name: str = ""
    """The entry's name, where the key takes a mapping."""
    cures: str = ""
    """The code of the notes whose lines it switches off."""


def notes_on(file: File) -> Iterator[Note]:
    """Yield a note for each line of the file that conflicts with the matrix."""
    for row, line in enumerate(file.lines):
        if found := _classify(file, row):
            code, targets = found
            yield Note(code, str(file.path), row + 1, line.strip()[:200], targets)


def _classify(file: File, row: int) -> tuple[str, tuple[Target, ...]] | None:
    """Return the code of a line's note, and the targets that it fixes; None for a harmless line."""
    line = file.lines[row]
    if line.lstrip().startswith(("message(", "print(")) or len(line) > 2000 or _PROSE.match(line):
        return None
    if assigned := _assigned_targets(file, row):
        is_default = " CACHE " in line and "FORCE" not in line
        if file.kind == "cmake" and (is_default or _is_guarded(file, row)):
            return "default-targets", ()
        return "fixed-targets", _parse_or_empty(_cmake_list(assigned))
    if _FLAG.search(line):
        words = _CODE.findall(line)
        # `-arch=sm_80` gives PTX too.
        words += [f"{arch}+ptx" for arch in _SHORTHAND.findall(line)]
        return "fixed-targets", _parse_or_empty(" ".join(words))
    if file.kind == "python" and _DOWNLOAD.search(line):
        code = "prebuilt-wheel" if ".whl" in file.text else "download"
        return code, ()
    if file.kind == "cmake" and _FETCH.search(line):
        return "download", ()
    if _ASKS_GPU.search(line) or ("cuda.is_available()" in line and "FORCE_CUDA" not in file.text):
        return "asks-gpu", ()
    if _NATIVE_CPU.search(line) and not re.search(r"(?i)check_\w+_flag|CACHE STRING \"\w", line):
        return "native-cpu", ()
    return None


def _assigned_targets(file: File, row: int) -> str | None:
    """Return the list that this line assigns to a variable such as CUDAARCHS."""
    line = file.lines[row]
    if not re.search(_VARIABLE, line):
        return None
    # CMake's lists often start on the line after the name.
    match = _ASSIGNED.search("\n".join(file.lines[row : row + 12]))
    return match[1] if match and match.start() < len(line) else None


def _is_guarded(file: File, row: int) -> bool:
    """Whether the line is inside an `if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)` or the like."""
    closed = 0
    for number in range(row, max(-1, row - 200), -1):
        line = file.lines[number].lstrip().lower()
        if line.startswith("endif") and number != row:
            closed += 1
        elif closed and re.match(r"if\s*\(", line):
            closed -= 1
        elif not closed and _GUARD.search(line):
            return True
    return False


def _cmake_list(text: str) -> str:
    """Respell CMake's list of architectures as targets.

    To CMake, a bare number means machine code and PTX.
    """
    words = []
    for word in re.findall(r'[^;\s"]+', text):
        is_bare = re.fullmatch("[0-9]+[af]?", word)
        words.append(f"{word}+ptx" if is_bare else word)
    return " ".join(words)


def _parse_or_empty(text: str) -> tuple[Target, ...]:
    try:
        return tuple(sorted(parse_targets(text)))
    except InputError:
        return ()
