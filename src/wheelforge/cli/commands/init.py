"""`wheelforge init`: write a first matrix, and point at the lines of the project that would override it."""

import argparse
from pathlib import Path

from wheelforge.cli import output
from wheelforge.matrix.load import FILE_NAMES, plan_from
from wheelforge.project.init.compose import compose
from wheelforge.project.init.files import read_tree
from wheelforge.project.init.location import locate
from wheelforge.project.init.survey import survey
from wheelforge.project.init.view import init_document, init_json
from wheelforge.support.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "project",
        nargs="?",
        default=".",
        help="a folder, sdist, NAME==VERSION or git URL[@REF][#subdirectory=DIR] (default: this folder)",
    )
    parser.add_argument(
        "-m",
        "--matrix",
        type=Path,
        metavar="FILE",
        help="the file to write (default: matrix.yaml in the folder)",
    )
    parser.add_argument("--force", action="store_true", help="replace an existing matrix")


def run(arguments: argparse.Namespace) -> int:
    location = locate(arguments.project)
    found = survey(read_tree(location.root, location.subdirectory))
    named = Path(arguments.project)
    is_named_folder = location.is_local_folder and named.is_dir()
    path = _destination(arguments.matrix, named if is_named_folder else Path())
    if path.exists() and not arguments.force:
        raise InputError(f"{path} exists already: replace it with --force, or name another file with -m")
    data = compose(found, location.project_key(path.parent)).encode(errors="replace")
    plan_from(path, data)  # Never write a matrix that does not load.
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if arguments.json:
        output.print_json(init_json(found, path))
    else:
        output.print_document(init_document(found, location, path))
    return 0


def _destination(named: Path | None, default_folder: Path) -> Path:
    if named and not named.is_dir():
        return named
    folder = named or default_folder
    for name in FILE_NAMES:
        if (folder / name).exists():
            return folder / name
    return folder / FILE_NAMES[0]
