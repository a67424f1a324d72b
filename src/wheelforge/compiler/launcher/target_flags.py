"""Reading and writing the options that tell nvcc its targets. A target is a name such as `sm_90a`."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

DEVICE_LTO = {"-dlto", "--dlink-time-opt"}
_GENCODE = ("-gencode", "--generate-code")
_ARCH = ("-arch", "--gpu-architecture")
_CODE = ("-code", "--gpu-code")
_OPTIONS_FILE = ("-optf", "--options-file")
_TARGET = re.compile(r"(?:sm|compute|lto)_\d+[af]?")


class TargetFlags:
    """A command line, split into what it says of targets and the rest."""

    def __init__(self, words: Sequence[str]) -> None:
        self.other_words: list[str] = []
        self._gencodes: list[str] = []
        self._codes: list[str] = []
        self.arch: str | None = None
        """The value of `-arch`, which may also be `native`, `all` or `all-major`."""
        self._read(words)

    @property
    def are_given(self) -> bool:
        return bool(self._gencodes or self._codes or self.arch)

    @property
    def targets(self) -> list[str]:
        """The targets that the flags name one by one, so none for `-arch=all`."""
        found = []
        for gencode in self._gencodes:
            found += _TARGET.findall(re.sub(r"arch=\w+", "", gencode))
        for code in self._codes:
            found += _TARGET.findall(code)
        if self.arch and not self._codes and _TARGET.fullmatch(self.arch):
            # On its own, `-arch=sm_90a` also asks for the PTX of 90a and of 90.
            arch = arch_of(self.arch)
            found += [self.arch, f"compute_{arch}", f"compute_{number_of(self.arch)}"]
        return list(dict.fromkeys(found))

    @property
    def architectures(self) -> list[str]:
        """The architectures that the source is compiled for: `80` for `arch=compute_80,code=sm_86`."""
        named = [self.arch or "", *re.findall(r"arch=(\w+)", " ".join(self._gencodes))]
        return list(dict.fromkeys(arch_of(name) for name in named if _TARGET.fullmatch(name)))

    def _read(self, words: Sequence[str]) -> None:
        remaining = iter(words)
        for word in remaining:
            name, equals, value = word.partition("=")
            if takes_foreign_option(word):
                self.other_words += [word, next(remaining, "")]
                continue
            if name not in (*_GENCODE, *_ARCH, *_CODE, *_OPTIONS_FILE):
                self.other_words.append(word)
                continue
            if not equals:
                value = next(remaining, "")
            if name in _GENCODE:
                self._gencodes.append(value)
            elif name in _CODE:
                self._codes.append(value)
            elif name in _ARCH:
                self.arch = value
            else:
                self._read_options_files(value)

    def _read_options_files(self, names: str) -> None:
        """Read the words of each options file that names targets. Any other file stays an option."""
        for name in names.split(","):
            try:
                words = shlex.split(Path(name).read_text())
            except (OSError, ValueError):  # nvcc will say what is wrong with it.
                words = []
            if TargetFlags(words).are_given:
                self._read(words)
            else:
                self.other_words += ["--options-file", name]


def cell_targets() -> list[str]:
    """Return the targets that the matrix asks for in this run of the build."""
    return os.environ.get("WHEELFORGE_TARGETS", "").split()


def takes_foreign_option(word: str) -> bool:
    """Whether the next word is an option for another program, as after `-Xlinker`."""
    return re.fullmatch(r"-X\w+|--\w+-options", word) is not None


def gencode_flags(targets: Iterable[str]) -> list[str]:
    return [f"-gencode=arch=compute_{arch_of(target)},code={target}" for target in targets]


def arch_of(target: str) -> str:
    """Return a target's architecture: `90a` for `sm_90a`."""
    return target.partition("_")[2]


def number_of(target: str) -> int:
    """Return a target's number: 90 for `sm_90a`."""
    return int(arch_of(target).rstrip("af"))


def is_specific(target: str) -> bool:
    """Whether the target's code may use instructions of one GPU or family alone."""
    return target.endswith(("a", "f"))
