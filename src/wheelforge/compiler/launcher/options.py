"""Reading a compiler's command line."""

import re
from collections.abc import Sequence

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
