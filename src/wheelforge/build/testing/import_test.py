"""The import test: the command that loads each package and library of an installed wheel."""

import re
from pathlib import Path, PurePosixPath

from wheelforge.build.testing.forcing import Forced
from wheelforge.plan.cell import Cell
from wheelforge.wheel.bundle.bundle_map import read_bundle_map
from wheelforge.wheel.contents import open_wheel, read_text_member, read_wheel
from wheelforge.wheel.name import WheelName, escape
from wheelforge.wheel.tree import declares_namespace, installed_path

_SCRIPT = Path(__file__).with_name("scripts") / "import_wheel.py"
# Build backends often pack these by accident, and importing a script would run it.
_NOT_FOR_IMPORT = re.compile(r"tests?|docs?|examples?|benchmarks?|setup|conftest|__main__")
# What auditwheel bundled is loaded by the libraries that need it.
_LIBRARY = re.compile(r"(?![^/]+\.(libs|data)/).+\.so(\.\d+)*")


def import_command(cell: Cell, wheel: Path, forced: Forced) -> list[str]:
    command = [*forced.prefix, "python", "-IB", "-c", _SCRIPT.read_text()]
    if cell.torch:
        command.append("torch")
    if cell.imports is not None:
        return [*command, *cell.imports]
    absent = _of_other_builds(wheel, forced)
    members = {installed_path(name): name for name in read_wheel(wheel).members if name not in absent}
    libraries = [path for path in members if _LIBRARY.fullmatch(str(path))]
    # The loader's stub package for an extension module is tested as that library.
    varying = [*libraries, *(name for name in absent if not name.endswith(".py"))]
    stubs = {PurePosixPath(str(path).partition(".")[0]) for path in varying}
    own_folders = {path.parts[0] for path in libraries}
    distribution = escape(WheelName.parse(wheel.name).distribution)

    for module, is_package in _outermost_modules(wheel, members).items():
        top = module.parts[0]
        is_own = top in own_folders or f"_{escape(top)}_" in f"_{distribution}_"
        if is_package and module in stubs:
            continue
        if is_own or len(module.parts) == 1:
            command.append(".".join(module.parts))
        elif is_package:  # It may be of a submodule's tools, which have requirements of their own.
            command.append("?" + ".".join(module.parts))
    return [*command, *(f"./{path}" for path in libraries)]


def _of_other_builds(wheel: Path, forced: Forced) -> set[str]:
    """List the placeholders of files that only other builds or groups have."""
    absent: set[str] = set()
    if forced.build and (bundle := read_bundle_map(wheel)):
        absent = bundle.placeholders - forced.build.placeholders
    if forced.split and forced.group:
        for group in forced.split.groups:
            absent.update(group.files.keys() - forced.group.files.keys())
    return absent


def _outermost_modules(wheel: Path, members: dict[PurePosixPath, str]) -> dict[PurePosixPath, bool]:
    """Find the modules that lie at the top or in namespace packages alone, and whether each is a package."""
    packages: set[PurePosixPath] = set()
    modules = {}
    sources = [path for path in members if path.suffix == ".py"]
    with open_wheel(wheel) as archive:
        # Each package comes before its contents.
        for path in sorted(sources, key=lambda path: (len(path.parts), path.name != "__init__.py")):
            is_package = path.name == "__init__.py"
            module = path.parent if is_package else path.with_suffix("")
            if not module.parts or not packages.isdisjoint(module.parents):
                continue
            if all(part.isidentifier() and not _NOT_FOR_IMPORT.fullmatch(part) for part in module.parts):
                modules[module] = is_package
                if is_package and not declares_namespace(read_text_member(archive, members[path])):
                    packages.add(module)
    return modules
