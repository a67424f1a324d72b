"""Finding how a wheel's own Python code loads a library: by an import, or by its path."""

import ast
import enum
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping

_IMPORT = re.compile(rb"^[ \t]*+(?:from|import)\b(?:\\\r?\n|[^\n(])*+(?:\([^)]*+)?", re.MULTILINE)
_BY_PATH = re.compile(
    rb"\b(?:load_library|load_op_library|load_module|LoadLibrary|CDLL|PyDLL|WinDLL|dlopen"
    rb"|spec_from_file_location|ExtensionFileLoader)\b"
)
_AS_MODULE = re.compile(rb"\b(?:spec_from_file_location|ExtensionFileLoader)\b")


class Use(enum.IntEnum):
    """How Python code loads a library, in rising order of what that demands of it."""

    UNKNOWN = 0
    BY_PATH = 1
    """Python code that loads libraries by path names it."""
    MAY_IMPORT = 2
    """Inside a function, an `if` or a `try`."""
    IMPORTS = 3


def uses_of(modules: Mapping[str, Collection[str]], sources: Iterable[tuple[str, bytes]]) -> dict[str, Use]:
    """Find the most demanding use of each module, given the path and text of each source file.

    `modules` has the init functions that each one's file does define.
    """
    uses = dict.fromkeys(modules, Use.UNKNOWN)
    for path, text in sources:
        for module, init_functions in modules.items():
            uses[module] = max(uses[module], _use_in(path, text, module))
            if _loads_by_init_name(text, init_functions):
                uses[module] = max(uses[module], Use.BY_PATH)
    return uses


def _loads_by_init_name(text: bytes, init_functions: Collection[str]) -> bool:
    """Whether the source loads some file under the name of one of these, as to pick among builds."""
    if not init_functions or not _AS_MODULE.search(text):
        return False
    names = "|".join(re.escape(function.partition("_")[2]) for function in init_functions)
    return re.search(rf"""["'.](?:{names})["']""".encode(), text) is not None


def _use_in(path: str, text: bytes, module: str) -> Use:
    name = re.escape(module.rpartition(".")[2].encode())
    if not re.search(name + rb"\b", text):
        return Use.UNKNOWN
    # Parsing is slow, and a module may bear a common word as its name.
    whole_word = re.compile(rb"\b%b\b" % name)
    if any(map(whole_word.search, _IMPORT.findall(text))):
        imports = _imports(path, text)
        if module in imports:
            return imports[module]
    return Use.BY_PATH if _BY_PATH.search(text) else Use.UNKNOWN


def _imports(path: str, text: bytes) -> dict[str, Use]:
    """Return each module that a source file imports, and whether it always does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Another project's syntax warnings are not ours to print.
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}  # It may be for a newer Python than this one.
    package = path.split("/")[:-1]
    imports = {}
    for node in _statements(tree):
        imports.update(dict.fromkeys(_imported(node, package), Use.MAY_IMPORT))
    for node in tree.body:
        imports.update(dict.fromkeys(_imported(node, package), Use.IMPORTS))
    return imports


def _statements(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements at any depth. `ast.walk` visits expressions too, which is slower than parsing."""
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            waiting += getattr(node, block, ())


def _imported(node: ast.AST, package: list[str]) -> Iterator[str]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield alias.name
    elif isinstance(node, ast.ImportFrom):
        words = package[: len(package) - node.level + 1] if node.level else []
        if node.module:
            words.append(node.module)
        yield ".".join(words)
        for alias in node.names:
            yield ".".join([*words, alias.name])
