"""Finding the variables and options that decide whether, and for what, a project compiles CUDA code."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from wheelforge.project.init.files import File, Tree, dotted_name, parse_python, string, strings
from wheelforge.project.init.notes import Setting

_VERBS = {"USE", "WITH", "ENABLE", "BUILD", "FORCE", "COMPILE", "INSTALL"}
_NOUNS = {"EXT", "EXTENSION", "EXTENSIONS", "OPS", "KERNEL", "KERNELS"}
_FILLERS = _VERBS | _NOUNS | {"SUPPORT", "BACKEND", "ENABLED"}
_NEGATIONS = {"NO", "SKIP", "DISABLE", "WITHOUT"}
_OTHER_TOPICS = re.compile(
    r"(^|_)(TESTS?|TESTING|EXAMPLES?|SAMPLES?|BENCH\w*|DEBUG|STATIC|SHARED|ONLY|CPU|HIP|ROCM|AMD|JIT|DOCS?)(_|$)"
)
_TRUE = ("1", "true", "on", "yes", "y")
_FALSE = ("0", "false", "off", "no", "n")
_PAIRS = (("1", "0"), ("TRUE", "FALSE"), ("True", "False"), ("true", "false"), ("ON", "OFF"))
_OPPOSITES = dict(_PAIRS) | {off: on for on, off in _PAIRS}
_FROM_SOURCE = re.compile(r"(FORCE_(BUILD|COMPILE)|FROM_SOURCE)$")
_TAKES_TARGETS = re.compile(r"(CUDA|GPU|SM|NVCC)_?ARCH|COMPUTE_CAP")
_KNOWN_SPELLINGS = {
    "FLASH_ATTN_CUDA_ARCHS": "{sm_numbers}",
    "FLASHINFER_CUDA_ARCH_LIST": "{sm_dotted}",
    "FD_BUILDING_ARCS": "{sm_json}",
}
_SPELLINGS = (
    (r"\d{2,3}(;\d{2,3})+", "{sm_numbers}"),
    (r"\d{2,3}a?(;\d{2,3}a?)+", "{sm}"),
    (r"\d{2,3}a?(,\d{2,3}a?)+", "{sm_commas}"),
    (r"\d{2,3}a?( \d{2,3}a?)+", "{sm_spaces}"),
    (r"\d+\.\da?( \d+\.\da?)+", "{sm_dotted}"),
    (r"\d+\.\da?(;\d+\.\da?)+(\+PTX)?", "{sm_torch}"),
)
_BY_SEPARATOR = {";": "{sm_numbers}", ",": "{sm_commas}"}
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+")
_ALWAYS_SET = re.compile(r"CUDAARCHS|TORCH_CUDA_ARCH_LIST|WHEELFORGE_.*")
_OPTION = re.compile(
    r"""\b(?:\w+_)?option\s*\(\s*(\w+)\s+(?:"[^"]*"|\w+)\s*"?([^\s")]*)"""
    r"""|\bset\s*\(\s*(\w+)\s+"?(\w+)"?\s+CACHE\s+BOOL\s+"[^"]*"\s*\)""",
    re.IGNORECASE,
)
_MESON_OPTION = re.compile(r"\boption\(\s*'([\w-]+)'(.*?)(?=\boption\(|\Z)", re.DOTALL)
_MESON_OFF = re.compile(r"\bvalue\s*:\s*(false|'disabled')")
_MESON_ON = {"false": "true", "'disabled'": "enabled"}


@dataclass
class Variable:
    """An environment variable, as the build files use it."""

    name: str
    default: str = ""
    compared_with: list[str] = field(default_factory=list)
    lines: str = ""
    """Every line that names it."""

    def spelling(self, words: tuple[str, ...], otherwise: str = "") -> str:
        """Return the project's own spelling of one of these words for true, or for false."""
        candidates = [*self.compared_with, _OPPOSITES.get(self.default, ""), otherwise or words[0]]
        return next(text for text in candidates if text.lower() in words)

    @property
    def is_on(self) -> bool:
        return self.default.lower() in _TRUE


def variables_read(tree: Tree) -> list[Variable]:
    """List the environment variables that the build files read, but for those that every build sets."""
    found: dict[str, Variable] = {}
    for file in tree.build_files:
        if file.kind == "python":
            _add_python_reads(file, found)
        for in_cmake, in_toml in re.findall(r"""ENV\{(\w+)\}|\benv *= *["'](\w+)["']""", file.code):
            found.setdefault(in_cmake or in_toml, Variable(in_cmake or in_toml))
    lines = tree.code.split("\n")
    for variable in found.values():
        variable.lines = "\n".join(line for line in lines if variable.name in line)
    return [found[name] for name in sorted(found) if not _ALWAYS_SET.fullmatch(name)]


def environment(variables: list[Variable], uses_torch: bool) -> Iterator[Setting]:
    """Yield the `env` settings that turn the CUDA code on and hand it the targets."""
    names = {variable.name for variable in variables}
    for variable in variables:
        name = variable.name
        is_off = not variable.is_on
        if name == "FORCE_CUDA" and uses_torch:
            continue  # The torch axis sets it.
        if _FROM_SOURCE.search(name):
            why = "Compile, and do not download a prebuilt wheel."
            yield Setting("env", variable.spelling(_TRUE, "TRUE"), why, name, cures="prebuilt-wheel")
        elif is_off and turns_on(name, "CUDA") and set(name.split("_")) & _FILLERS:
            yield _env(name, variable.spelling(_TRUE), "This turns the CUDA code on.")
        elif is_off and turns_on(name, "CPP") and name.replace("CPP", "CUDA") in names:
            yield _env(name, variable.spelling(_TRUE), "This turns the C++ extensions on.")
        elif is_off and _turns_on_extensions(name):
            yield _env(name, variable.spelling(_TRUE), "This turns the compiled extensions on.")
        elif variable.is_on and _turns_cuda_off(name):
            yield _env(name, variable.spelling(_FALSE), "By default, this leaves the CUDA code out.")
        elif variable.is_on and "NATIVE" in name.split("_"):
            yield _any_cpu("env", name, variable.spelling(_FALSE))
        elif placeholder := _target_spelling(variable):
            yield _env(name, placeholder, "The project takes its targets from here.")


def unknown_target_variables(variables: list[Variable]) -> tuple[str, ...]:
    """Return the variables that seem to take targets, in a spelling that cannot be told."""
    unknown = [each for each in variables if _TAKES_TARGETS.search(each.name) and not _target_spelling(each)]
    return tuple(variable.name for variable in unknown)


def cmake_options(tree: Tree) -> Iterator[Setting]:
    """Yield the `cmake-defines` that turn the CUDA code on, and turn tuning for the builder's CPU off."""
    has_own_kernels = any(file.path.suffix == ".cu" for file in tree.sources)
    own = _options([file for file in tree.build_files if file.kind == "cmake"])
    everyones = _options(tree.added_cmake_files) | own
    # A vendored library's CUDA code is wanted only where the project is a wrapper around it.
    candidates = own if has_own_kernels and tree.root == tree.folder else everyones
    # Beside an option for CUDA, one for the GPU means another backend.
    word = "CUDA" if any(turns_on(name, "CUDA") for name in candidates) else "GPU"
    for name, default in everyones.items():
        words = name.upper().split("_")
        if name in candidates and turns_on(name, word) and default not in _TRUE:
            yield Setting("cmake-defines", "ON", "This turns the CUDA code on.", name)
        elif name in candidates and _turns_cuda_off(name) and default in _TRUE:
            yield Setting("cmake-defines", "OFF", "By default, this leaves the CUDA code out.", name)
        elif "NATIVE" in words and default not in _FALSE and not _NEGATIONS.intersection(words):
            yield _any_cpu("cmake-defines", name, "OFF")
        elif "PORTABLE" in words and default in _FALSE:
            yield _any_cpu("cmake-defines", name, "ON")


def _env(name: str, value: str, why: str) -> Setting:
    return Setting("env", value, why, name)


def _any_cpu(key: str, name: str, value: str) -> Setting:
    return Setting(
        key, value, "Otherwise the wheel needs a CPU like the builder's.", name, cures="native-cpu"
    )


def _options(files: list[File]) -> dict[str, str]:
    """Return the default of each CMake option, in lower case."""
    found = {}
    for file in files:
        for option, default, cached, value in _OPTION.findall(file.code):
            found[option or cached] = (default or value or "off").lower()
    return found


def turns_on(name: str, subject: str) -> bool:
    """Whether it is a name such as USE_CUDA, MYLIB_CUDA or MYLIB_BUILD_CUDA_EXT."""
    words = [word for word in name.upper().split("_") if word not in _FILLERS]
    is_plain = not _NEGATIONS.intersection(words) and not _OTHER_TOPICS.search(name.upper())
    return is_plain and words[-1:] == [subject]


def _turns_on_extensions(name: str) -> bool:
    """Whether it is a name such as MYLIB_WITH_OPS."""
    *first, verb, noun = ["", *name.split("_")]
    return verb in _VERBS and noun in _NOUNS and len(first) <= 2 and not _NEGATIONS.intersection(first)


def _turns_cuda_off(name: str) -> bool:
    words = name.upper().split("_")
    rest = [word for word in words if word not in _NEGATIONS]
    return rest != words and turns_on("_".join(rest), "CUDA")


def _target_spelling(variable: Variable) -> str | None:
    """Return the placeholder that spells targets as the variable's default or its reader does."""
    if variable.name in _KNOWN_SPELLINGS:
        return _KNOWN_SPELLINGS[variable.name]
    if not _TAKES_TARGETS.search(variable.name):
        return None
    for pattern, placeholder in _SPELLINGS:
        if re.fullmatch(pattern, variable.default):
            return placeholder
    if re.search(rf"""CUDA_ARCHITECTURES\s+"?\$ENV\{{{variable.name}\}}""", variable.lines):
        return "{sm_cmake}"
    numbers = re.search(r"""\bint\(.*\.split\(["']([;,])["']\)""", variable.lines)
    return _BY_SEPARATOR[numbers[1]] if numbers else None


def _add_python_reads(file: File, found: dict[str, Variable]) -> None:
    """Add the variables that a Python file reads, with their defaults and what they are compared with."""
    nodes = list(ast.walk(parse_python(file)))
    by_node = {}
    reads_by_helper = False
    for node in nodes:
        arguments = _read_arguments(node)
        name = string(arguments[0]) if arguments else None
        if name and name.isidentifier():
            by_node[node] = found.setdefault(name, Variable(name))
            if len(arguments) > 1:
                by_node[node].default = _default(arguments[1])
        elif arguments:
            reads_by_helper = True
    for node in nodes:
        if isinstance(node, ast.Compare):
            for variable in filter(None, map(by_node.get, ast.walk(node.left))):
                variable.compared_with += strings(node.comparators[0])
        elif reads_by_helper and isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            _add_helper_call(node, found)
        elif reads_by_helper and isinstance(node, ast.Dict):
            # A table from variables to flags.
            for name in filter(None, map(string, node.keys)):
                if _VARIABLE_NAME.fullmatch(name):
                    found.setdefault(name, Variable(name))


def _add_helper_call(call: ast.Call, found: dict[str, Variable]) -> None:
    """Add a variable that a function of the project reads, as in `flag("USE_CUDA", default=False)`."""
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    for argument, following in zip(arguments, [*arguments[1:], None], strict=False):
        name = string(argument)
        if name and _VARIABLE_NAME.fullmatch(name):
            found.setdefault(name, Variable(name, _default(following)))


def _read_arguments(node: ast.AST) -> list[ast.expr]:
    """Return the variable's name and default, if this node reads the environment."""
    if isinstance(node, ast.Call) and dotted_name(node.func).endswith(("getenv", "environ.get")):
        return node.args
    if isinstance(node, ast.Subscript) and dotted_name(node.value).endswith("environ"):
        return [node.slice] if isinstance(node.ctx, ast.Load) else []
    if isinstance(node, ast.Compare) and dotted_name(node.comparators[0]).endswith("environ"):
        return [node.left]
    return []


def _default(node: ast.AST | None) -> str:
    if not isinstance(node, ast.Constant):
        return ""
    # Code with a default of False parses the text, and every such parser takes 1.
    return str(int(node.value) if isinstance(node.value, bool) else node.value)


def config_settings(tree: Tree) -> Iterator[Setting]:
    """Yield the `config-settings` that turn the CUDA code on: flags of setup.py, and options of Meson."""
    entries = [f"--build-option={flag}" for flag in _setup_flags(tree)]
    entries += [f"setup-args={option}" for option in _meson_options(tree)]
    if entries:
        yield Setting("config-settings", tuple(entries), "This turns the CUDA code on.")


def _setup_flags(tree: Tree) -> Iterator[str]:
    """Yield setup.py's flags for CUDA code.

    Only one that it takes out of its arguments counts: setuptools would refuse any other.
    """
    setup_py = tree.read("setup.py")
    flags = set()
    for node in ast.walk(parse_python(setup_py)) if setup_py else ():
        if isinstance(node, ast.Call) and dotted_name(node.func) == "sys.argv.remove" and node.args:
            flags.add(string(node.args[0]) or "")
    for flag in sorted(flags):
        has_cuda_twin = flag.replace("cpp", "cuda") in flags
        name = _as_variable(flag)
        if turns_on(name, "CUDA") or (has_cuda_twin and turns_on(name, "CPP")):
            yield flag


def _meson_options(tree: Tree) -> Iterator[str]:
    file = tree.read("meson.options", "script") or tree.read("meson_options.txt", "script")
    if file is None or "mesonpy" not in tree.code:
        return
    for name, arguments in _MESON_OPTION.findall(file.code):
        off = _MESON_OFF.search(arguments)
        if off and turns_on(_as_variable(name), "CUDA"):
            yield f"-D{name}={_MESON_ON[off[1]]}"


def _as_variable(option: str) -> str:
    return option.lstrip("-").replace("-", "_")
