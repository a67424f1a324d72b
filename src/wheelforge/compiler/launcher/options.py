"""Reading the command lines of gcc and nvcc. A target is a name such as `sm_90a`."""

import os
import re
import shlex
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

OUTPUT = ("-o", "--output-file")
DEVICE_LTO = {"-dlto", "--dlink-time-opt"}
JOINS_OBJECTS = {"-r", "-dlink", "--device-link", "-lib", "--lib"}
PROBE_FOLDER = re.compile(r"(^|/)(CMakeScratch|CMakeTmp|CompilerId\w+|meson-private)(/|$)")
_GENCODE = ("-gencode", "--generate-code")
_ARCH = ("-arch", "--gpu-architecture")
_CODE = ("-code", "--gpu-code")
OPTIONS_FILE = ("-optf", "--options-file")
_TARGET = r"(?:sm|compute|lto)_\d+[af]?"

_SOURCE_SUFFIXES = (".c", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".cu")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".h++", ".H")
_SEARCH_OPTIONS = ("-isystem", "-idirafter", "-iquote", "-I", "-L")
_MACRO_OPTIONS = ("-D", "-U")
_PREPROCESSOR_OPTIONS = (*_SEARCH_OPTIONS, *_MACRO_OPTIONS, "-include", "-imacros", "-MF", "-MT", "-MQ")
_OPTIONS_WITH_VALUE = (*_PREPROCESSOR_OPTIONS, "-o", "-x", "--param")
# `-f` options that read and write no file. Each may also start with `no-`, and have a value.
_PLAIN_FEATURES = """
    PIC PIE pic pie plt common wrapv trapv exceptions rtti permissive inline openmp lto asm ident builtin
    visibility strict stack-protector stack-clash-protection cf-protection omit-frame-pointer
    function-sections data-sections asynchronous-unwind-tables unwind-tables semantic-interposition
    fat-lto-objects tree unroll fast-math math-errno finite-math-only trapping-math
    unsafe-math-optimizations associative-math rounding-math reciprocal-math signed unsigned fp-contract
    excess-precision cx-limited-range diagnostics message-length max-errors template constexpr abi-version
    aligned-new align sized-deallocation threadsafe-statics gnu-unique concepts coroutines char8_t
    operator-names ms-extensions delete-null-pointer-checks var-tracking tls-model merge-constants
    lax-vector-conversions use-linker-plugin use-ld file-prefix-map debug-prefix-map macro-prefix-map
    random-seed
""".split()  # noqa: SIM905
_PLAIN_OPTION = re.compile(
    r"-(c|w|x|pipe|pthread|pedantic(-errors)?|ansi|nostdinc(\+\+)?|shared|rdynamic|MD|MMD|MP|-param(=.*)?)"
    r"|-(O\w*|std=.*|W[^,]*|Wl,.*|l.*|m.*|g(gdb)?\d?|gdwarf(-\d)?|gz(=.*)?)"
    rf"|-f(no-)?({'|'.join(_PLAIN_FEATURES)})([-=].*)?"
)
_WRITES_REPORT = re.compile(r"-fdiagnostics-(format|add-output|set-output)")


def option_value(words: Sequence[str], *names: str) -> str | None:
    """Return the value of the first of these options, given as the next word or after `=`."""
    for word, following in zip(words, [*words[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else following
    return None


def without_options(words: Iterable[str], names: Container[str]) -> list[str]:
    """Drop these options with their values, which are the next word or follow `=`."""
    kept = []
    remaining = iter(words)
    for word in remaining:
        if word in names:
            next(remaining, None)
        elif word.partition("=")[0] not in names:
            kept.append(word)
    return kept


def with_response_files(words: Sequence[str]) -> list[str]:
    """Replace each of gcc's `@FILE` with the words in that file."""
    expanded = []
    for word in words:
        is_listing = word.startswith("@") and Path(word[1:]).is_file()
        expanded += shlex.split(os.fsdecode(Path(word[1:]).read_bytes())) if is_listing else [word]
    return expanded


def parse(words: Sequence[str]) -> list[tuple[str, str]]:
    """Split gcc's words into pairs of option and value. A file has no option, and most options no value."""
    parsed = []
    remaining = iter(words)
    for word in remaining:
        joined = next((name for name in _PREPROCESSOR_OPTIONS if word.startswith(name)), None)
        if word in _OPTIONS_WITH_VALUE:
            parsed.append((word, next(remaining, "")))
        elif joined:
            parsed.append((joined, word.removeprefix(joined)))
        elif word.startswith(("-", "@")):
            parsed.append((word, ""))
        else:
            parsed.append(("", word))
    return parsed


def source_files(words: Sequence[str]) -> list[str]:
    return [value for option, value in parse(words) if not option and value.endswith(_SOURCE_SUFFIXES)]


def compile_alone(command: Sequence[str], source: str) -> list[str]:
    """Return the call of nvcc that takes the same steps for one source of a library, and links nothing."""
    files = set(source_files(command[1:])) - {source}
    kept = [command[0]]
    for word in without_options(command[1:], OUTPUT):
        is_other_input = word in files or (word.endswith((".o", ".a", ".so")) and not word.startswith("-"))
        if word.partition("=")[0] not in JOINS_OBJECTS and not is_other_input:
            kept.append(word)
    return [*kept, "-c"]


def is_probe(words: Sequence[str]) -> bool:
    """Whether the call is one with which CMake or Meson tries out the compiler."""
    return any(map(PROBE_FOLDER.search, (str(Path.cwd()), *words)))


def precompiles_header(words: Sequence[str]) -> bool:
    """Whether all the call's inputs are headers. gcc then links nothing, though the call has no `-c`."""
    language = ""
    for option, value in parse(words):
        if option.startswith("-x"):
            language = option + value
        elif not option and not language.endswith("-header") and not value.endswith(_HEADER_SUFFIXES):
            return False
    return any(not option for option, _ in parse(words))


def search_folders(words: Sequence[str]) -> list[str]:
    return [value for option, value in parse(words) if option in _SEARCH_OPTIONS]


def macro_flags(words: Sequence[str]) -> list[str]:
    return [option + value for option, value in parse(words) if option in _MACRO_OPTIONS]


def after_preprocessing(words: Sequence[str]) -> list[str]:
    """Return the words that still matter to the object once the preprocessor's output is known."""
    kept: list[str] = []
    for option, value in parse(words):
        if option not in (*_PREPROCESSOR_OPTIONS, "-o", "-MD", "-MMD", "-MP"):
            kept += [option, value]
    return kept


def is_plain_compile(words: Sequence[str]) -> bool:
    """Whether gcc makes one object of one source, with options that are all known to touch no other file."""
    parsed = parse(words)
    options = [option for option, _ in parsed]
    if options.count("") != 1 or not source_files(words) or options.count("-o") != 1 or "-c" not in options:
        return False
    if "-MF" not in options and ("-MD" in options or "-MMD" in options):
        return False
    for option, value in parsed:
        if option == "-x" and value not in ("c", "c++"):
            return False
        if option in ("", "-o", *_PREPROCESSOR_OPTIONS):
            continue
        if not _PLAIN_OPTION.fullmatch(option) or _WRITES_REPORT.match(option) or "=native" in option:
            return False
    return True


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
            found += re.findall(_TARGET, re.sub(r"arch=\w+", "", gencode))
        for code in self._codes:
            found += re.findall(_TARGET, code)
        if self.arch and not self._codes and re.fullmatch(_TARGET, self.arch):
            # On its own, `-arch=sm_90a` also asks for the PTX of 90a and of 90.
            arch = arch_of(self.arch)
            found += [self.arch, f"compute_{arch}", f"compute_{number_of(self.arch)}"]
        return list(dict.fromkeys(found))

    @property
    def architectures(self) -> list[str]:
        """The architectures that the source is compiled for: `80` for `arch=compute_80,code=sm_86`."""
        named = [self.arch or "", *re.findall(r"arch=(\w+)", " ".join(self._gencodes))]
        return list(dict.fromkeys(arch_of(name) for name in named if re.fullmatch(_TARGET, name)))

    def _read(self, words: Sequence[str]) -> None:
        remaining = iter(words)
        for word in remaining:
            name, equals, value = word.partition("=")
            if takes_foreign_option(word):
                self.other_words += [word, next(remaining, "")]
                continue
            if name not in (*_GENCODE, *_ARCH, *_CODE, *OPTIONS_FILE):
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
    """Return a target's or architecture's number: 90 for `sm_90a` and for `90a`."""
    return int(target.rpartition("_")[2].rstrip("af"))
