"""Links that leave the project. They stay links in the copy, since build tools treat links in their own ways.

Their targets are staged too: those in the checkout at their own place, and the others in a hidden folder.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from wheelforge.project.sources.source_tree import SourceTree


def places(followed: Mapping[str, Path], root: Path, *, is_checkout: bool) -> dict[str, str]:
    """Where each link's target lies in a copy of `root`. The targets keep their places among each other."""
    hidden = Path(".git/linked" if is_checkout else ".wheelforge-linked")
    outside = [target.parent for target in followed.values() if not target.is_relative_to(root)]
    shared_parent = os.path.commonpath(outside) if outside else ""
    found = {}
    for name, target in followed.items():
        if target.is_relative_to(root):
            found[name] = str(target.relative_to(root))
        else:
            found[name] = str(hidden / target.relative_to(shared_parent))
    return found


def create(source: SourceTree, copy: Path) -> None:
    """Make the links before the files, which then reach their places through them."""
    copy.mkdir(parents=True, exist_ok=True)
    for name in sorted(source.linked_places):
        place = copy.resolve() / source.linked_places[name]
        is_file = name in source.files
        if not is_file and name in (source.unpatched or source).files:
            continue  # A patch has deleted it.
        (place.parent if is_file else place).mkdir(parents=True, exist_ok=True)
        link = copy / source.prefix / name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():  # Two links may lead to the folder that holds this one.
            link.symlink_to(os.path.relpath(place, link.parent.resolve()))
