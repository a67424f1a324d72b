"""What is run on a finished wheel: the import test and the matrix's `test`."""

import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelforge.matrix.cell import Cell
from wheelforge.wheel import loader
from wheelforge.wheel.contents import read_wheel
from wheelforge.wheel.split_map import read_split_map

_SCRIPT = Path(__file__).with_name("scripts") / "import_wheel.py"
_TOP_LEVEL = re.compile(
    r"(?!(?:tests?|docs?|examples?|benchmarks?|setup|conftest)[/.])(\w+)(?:/__init__)?\.py"
)
# What auditwheel bundled is loaded by the libraries that need it.
_LIBRARY = re.compile(r"(?![^/]+\.(libs|data)/).+\.so(\.\d+)*")


def test_command(cell: Cell, project: Path, wheel: Path) -> list[str]:
    return shell_command(cell.test or "", project=project, wheel=wheel)


def shell_command(text: str, **places: Path) -> list[str]:
    """Placeholders become single words, whether or not they stand in quotes."""
    names = {name: f"wheelforge_{name}" for name in places}
    settings = "".join(f"{names[name]}={shlex.quote(str(path))}; " for name, path in places.items())

    def word(found: re.Match[str]) -> str:
        before = text[: found.start()]
        outer = "'" if before.count("'") % 2 else '"' if before.count('"') % 2 else ""
        return f'{outer}"${names[found[1]]}"{outer}'

    return ["sh", "-c", settings + re.sub(rf"(?<!\$)\{{({'|'.join(places)})\}}", word, text)]


def prefer_wheel(venv: Path, wheel: Path) -> None:
    """Keep the source tree from standing in for the wheel that is installed in this environment."""
    site = next(venv.glob("lib/python*/site-packages"))
    tops = {member.partition("/")[0].partition(".")[0] for member in read_wheel(wheel).members}
    shutil.copyfile(_SCRIPT.with_name("prefer_wheel.py"), site / "_wheelforge.py")
    packages = sorted(tops - {"test", "tests"})
    (site / "_wheelforge.pth").write_text(f"import _wheelforge; _wheelforge.prefer(*{packages!a})\n")


def import_commands(cell: Cell, wheel: Path) -> Iterator[list[str]]:
    """One command, or one for each group of a split wheel."""
    members, split = read_wheel(wheel).members, read_split_map(wheel)
    packages = [found[1] for member in members if (found := _TOP_LEVEL.fullmatch(member))]
    libraries = [member for member in members if _LIBRARY.fullmatch(member)]

    def command(absent: set[str]) -> list[str]:
        everything = [*packages, *(f"./{library}" for library in libraries if library not in absent)]
        names = everything if cell.imports is None else cell.imports
        return ["python", "-IB", "-c", _SCRIPT.read_text(), *(["torch"] if cell.torch else []), *names]

    if split is None:
        yield command(set())
        return
    varying = {path for group in split.groups for path in group.files}
    for group in split.groups:
        gpu = group.gpus[0] if group.gpus else group.targets[0].gpu
        yield ["env", f"{loader.VARIABLE}={gpu}", *command(varying - set(group.files))]
