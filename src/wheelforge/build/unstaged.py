"""Refusing a build that looked for a file of the checkout which its copy lacks, and went on without it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from wheelforge.project.sources.git import Git
from wheelforge.project.sources.tree import SourceTree
from wheelforge.support.errors import InputError
from wheelforge.support.text import listed


def refuse_unstaged(missing: Sequence[str], source: SourceTree, matrix: Path) -> None:
    """`missing` are the paths beside the project's folder that the build did not find."""
    if source.repository is None:
        return
    root = source.repository.root
    # Staging has applied git's own files, such as .gitignore.
    present = [name for name in missing if (root / name).exists() and not Path(name).name.startswith(".git")]
    if not present:
        return
    tracked = set(map(Path, Git(root).entries("ls-files")))
    folders = {folder for path in tracked for folder in path.parents}
    wanted = []
    for path in map(Path, present):
        is_in_submodule = not tracked.isdisjoint(path.parents)
        if path in tracked or path in folders or is_in_submodule:
            wanted.append(str(path))
    if wanted:
        raise InputError(
            f"the build looked for {listed(sorted(set(wanted)))}, which the checkout has outside the "
            "project's folder, and went on without\n"
            f"  To stage the whole checkout, write `{_matrix_line(root, source, matrix)}` in the matrix"
        )


def _matrix_line(root: Path, source: SourceTree, matrix: Path) -> str:
    project = {"path": os.path.relpath(root, matrix.resolve().parent), "subdirectory": str(source.subfolder)}
    return f"project: {json.dumps(project, ensure_ascii=False)}"
