"""An abi3 wheel may use only the stable ABI, as of the oldest Python that it admits."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import chain

from wheelforge.check.context import CheckContext
from wheelforge.check.host_code import HostLibrary, outside_imports
from wheelforge.check.result import Finding
from wheelforge.support.text import listed
from wheelforge.wheel.contents import Headers

_PYTHON_SYMBOL = re.compile(r"_?Py[A-Z_]")
_PYTHON_TAG = re.compile(r"cp3([0-9]{1,3})")
_FOR_ONE_PYTHON = re.compile(r"\.(?:cpython-|cp)3[0-9]+[\w-]*\.(?:so|pyd)$")
_ONE_PYTHONS_LIBRARY = re.compile(r"python3[0-9]+t?\.dll|libpython3\.[0-9]+\w*\.so[.0-9]*", re.IGNORECASE)
_MOST_SHOWN = 20
_LAST_MINOR = 40


def findings(context: CheckContext) -> Iterator[Finding]:
    if context.wheel is None:
        return
    if not any(abi.startswith("abi3") for abi in context.wheel.name.abis):
        return
    minors = []
    for python in context.wheel.name.pythons:
        if found := _PYTHON_TAG.fullmatch(python):
            minors.append(int(found[1]))
    oldest_minor = _oldest_installed(min(minors), context.wheel.metadata) if minors else None
    for library in context.libraries:
        # No other Python loads such a file, and python-tag reports it.
        if _FOR_ONE_PYTHON.search(library.path):
            continue
        if problems := dict(_problems(context, library, oldest_minor)):
            advice = "Compile with Py_LIMITED_API set to the tag's Python, or build a wheel for each Python."
            names = tuple(chain.from_iterable(problems.values()))
            yield Finding("abi3", "\n".join([*problems, advice]), binary=library.binary.path, facts=names)


def _oldest_installed(tagged_minor: int, metadata: Headers) -> int:
    """Return the oldest minor Python that installs the wheel. Requires-Python may shut out the tag's."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet  # Only an abi3 wheel needs it.

    try:
        pythons = SpecifierSet(",".join(metadata.all("Requires-Python")))
    except InvalidSpecifier:
        return tagged_minor  # pip ignores it too.
    for minor in range(tagged_minor, _LAST_MINOR):
        if any(f"3.{minor}.{patch}" in pythons for patch in (0, 99)):
            return minor
    return tagged_minor


def _problems(
    context: CheckContext, library: HostLibrary, oldest_minor: int | None
) -> Iterator[tuple[str, list[str]]]:
    """Yield each line of the message, with the libraries or symbols that it is about."""
    for name in library.binary.needed:
        if _ONE_PYTHONS_LIBRARY.fullmatch(name) and name not in context.link_names:
            yield f"the wheel is tagged abi3, but this library links {name}, which is one Python's", [name]
    unstable = []
    too_new = {}
    for symbol in sorted(filter(_PYTHON_SYMBOL.match, outside_imports(library.binary, context.inventory))):
        minor = _stable_since().get(symbol)
        if minor is None:
            unstable.append(symbol)
        elif oldest_minor is not None and minor > oldest_minor:
            too_new[symbol] = f"{symbol} (3.{minor})"
    if unstable:
        line = (
            "the wheel is tagged abi3, but this library uses symbols outside the limited API: "
            f"{listed(unstable, _MOST_SHOWN)}"
        )
        yield line, unstable
    if too_new:
        line = (
            f"the wheel admits Python 3.{oldest_minor}, but this library uses symbols that joined "
            f"the limited API later: {listed(too_new.values(), _MOST_SHOWN)}"
        )
        yield line, list(too_new)


@cache
def _stable_since() -> dict[str, int]:
    """Return the minor version of Python 3 in which each symbol joined the stable ABI."""
    # Slow to import, and only an abi3 wheel needs it.
    import abi3info  # type: ignore[import-untyped]

    return {symbol.name: entry.added.minor for symbol, entry in (abi3info.FUNCTIONS | abi3info.DATAS).items()}
