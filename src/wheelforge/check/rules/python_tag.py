"""Extension modules must fit the wheel's Python tag."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from wheelforge.check.contents import Use
from wheelforge.check.context import CheckContext
from wheelforge.check.host_code import TAGGED_MODULE
from wheelforge.check.result import Finding
from wheelforge.support.text import listed

_BEFORE_ABI3T = re.compile(r"cp3(.|1[0-4])t?")
_WITH_FREE_THREADING = re.compile(r"cp3(1[3-9]|[2-9][0-9])")


def findings(context: CheckContext) -> Iterator[Finding]:
    if context.wheel is None:
        return
    name = context.wheel.name
    for builds in _builds_by_module(context).values():
        unserved = []
        for python, abi in itertools.product(name.pythons, name.abis):
            # No tag says "these Pythons", so `py3-none` stands for a module that is built for several.
            if python in ("py2", "py3") and abi == "none" and len(builds) > 1:
                continue
            # A wheel may carry one module for several Pythons: one that fits is enough.
            if not any(_loads(python, abi, built_for) for built_for in builds):
                unserved.append(f"{python}-{abi}")
            elif abi == "none" and _fails_without_gil(python, builds):
                unserved.append(f"{python}-none, which free-threaded Python installs too")
        if not unserved:
            continue
        path = next(iter(builds.values()))
        headline = f"this module is built for {listed(builds)}, but the wheel is tagged {listed(unserved)}"
        # Another Python's name would make it a leftover of an earlier build.
        if unserved == [f"{python}-abi3" for python in builds] and _is_free_of_python(context, path):
            remark = "It uses nothing of Python, so it works if the package loads it by its path."
            yield Finding("python-tag", f"{headline}\n{remark}\nName it NAME.abi3.so.", "warning", path)
        else:
            cure = "Build in a clean folder with the Python that the tag names, or correct the tag."
            facts = (*(f"built {abi}" for abi in builds), *(f"tag {tag}" for tag in unserved))
            yield Finding("python-tag", f"{headline}\n{cure}", binary=path, facts=facts)


def _fails_without_gil(python: str, builds: Iterable[str]) -> bool:
    """Whether this Python has a free-threaded build, and that imports none of a module's builds."""
    if not _WITH_FREE_THREADING.fullmatch(python):
        return False
    return not any(_loads(python, f"{python}t", built_for) for built_for in builds)


def _is_free_of_python(context: CheckContext, path: str) -> bool:
    """Whether it has no symbol of Python's, and no code looks for it by its module name."""
    for library in context.libraries:
        if library.binary.path == path and library.binary.format == "elf":
            linking = library.binary.linking
            uses_python = any(name.startswith(("Py", "_Py")) for name in linking.imports | linking.exports)
            return not uses_python and context.contents.module_uses.get(library.module or "") == Use.UNKNOWN
    return False


def _builds_by_module(context: CheckContext) -> dict[str, dict[str, str]]:
    """Return each module's files, by the ABI that they are built for, such as `cp312` or `abi3`."""
    builds: dict[str, dict[str, str]] = defaultdict(dict)
    for binary in context.inventory.binaries:
        if found := TAGGED_MODULE.fullmatch(context.original_path(binary)):
            abi = found["stable_abi"] or f"cp{found['python']}"
            builds[found["module"]][abi] = binary.path
    return builds


def _loads(python: str, abi: str, built_for: str) -> bool:
    """Whether the Python of a wheel's tag imports a module that is built for this ABI."""
    interpreter = python if abi == "none" else abi.rstrip("dmu")
    if built_for == "abi3":
        return not interpreter.endswith("t")
    if built_for == "abi3t" and not _BEFORE_ABI3T.fullmatch(python):
        return True
    return built_for == interpreter
