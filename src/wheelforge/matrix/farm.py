"""From a folder of matrices to its plans: which of its files are matrices, and which of those are broken."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from wheelforge.matrix.extends import read_bytes, without_bases
from wheelforge.matrix.load import FILE_NAMES, load_plan
from wheelforge.matrix.syntax.document import parse
from wheelforge.plan.cell import Plan
from wheelforge.plan.farm import FailedMatrix, Farm, all_cells
from wheelforge.support.errors import InputError

NO_MATRIX = "no matrix"

# A name stands in globs, in a job's list of cells, and in the names of artifacts.
_NAME = re.compile(r"\w[\w.+-]*")
_TELLING_KEYS = {"extends", "project", "cuda", "python", "sm", "torch"}


def load_farm(path: Path | None = None) -> Farm:
    """Plan a matrix, or each matrix of a folder that has no matrix.yaml.

    A matrix on its own raises its errors. In a folder, a broken one is listed as failed.
    """
    if path is None or not path.is_dir() or any((path / name).exists() for name in FILE_NAMES):
        plan = load_plan(path)
        return Farm([plan], all_cells([plan]))
    found, not_built = sort_files(path)
    files = tuple(found)  # One for all plans.
    if not files:
        hint = "name one with -m, or write one with `wheelforge init`"
        raise InputError(f"there is no matrix.yaml in {path.resolve()}, nor any other matrix: {hint}")
    plans = []
    failed = []
    names = Counter(file.stem for file in files)
    for file in files:
        try:
            plans.append(_plan_member(file, files, is_doubled=names[file.stem] > 1))
        except InputError as error:
            failed.append(FailedMatrix(file.stem, error))
    return Farm(plans, all_cells(plans), path, failed, not_built)


def sort_files(folder: Path) -> tuple[list[Path], list[tuple[Path, str]]]:
    """Sort a folder's YAML files into matrices, sound or broken, and others, each with what it is."""
    files = sorted(filter(_is_yaml_file, folder.iterdir()), key=lambda file: (file.stem, file.suffix))
    others = {}
    candidates = []
    for file in files:
        if file.name.startswith("_"):
            others[file] = "set aside"
        else:
            candidates.append(file)
    # Those set aside count here, or their bases would be taken for broken matrices.
    not_bases = set(without_bases(files))
    matrices = []
    for file in candidates:
        if file not in not_bases:
            others[file] = "a base"
        elif _is_of_another_tool(file):
            others[file] = NO_MATRIX
        else:
            matrices.append(file)
    return matrices, sorted(others.items())


def _is_yaml_file(path: Path) -> bool:
    """Whether it is a YAML file that is not hidden. A dangling link counts, and is reported as broken."""
    return path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith(".") and not path.is_dir()


def _is_of_another_tool(file: Path) -> bool:
    """Whether it has no key of a matrix, like mkdocs.yml. An unreadable file may be a broken matrix."""
    try:
        root, _ = parse(file, read_bytes(file))
    except (OSError, InputError):
        return False
    return not any(key.lower() in _TELLING_KEYS for key in root)


def _plan_member(file: Path, files: tuple[Path, ...], *, is_doubled: bool) -> Plan:
    if not _NAME.fullmatch(file.stem):
        raise InputError(
            f"{file}: a matrix of a farm is named with letters, digits, '.', '+', '_' and '-'. "
            "Rename it, or start its name with '_' to set it aside"
        )
    if is_doubled:
        raise InputError(
            f"{file}: another matrix is named {file.stem} too, and has the same lock. Rename one"
        )
    return replace(load_plan(file), farm=files)
