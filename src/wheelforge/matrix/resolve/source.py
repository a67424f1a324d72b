"""From `project` to the place of the project's files. Nothing is fetched here."""

import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from packaging.requirements import Requirement

from wheelforge.matrix.located import Located, Span, value_of
from wheelforge.matrix.problems import Problems
from wheelforge.matrix.syntax.model import ProjectSection
from wheelforge.plan.source import GitSource, SdistSource, Source


def resolve_source(matrix: Path, project: ProjectSection | None, problems: Problems) -> tuple[Path, Source]:
    """Work out the plan's `project` and `source` from the matrix's `project` key."""
    folder = Path(os.path.realpath(matrix.parent))
    if project is None:
        return folder, Source()
    source = Source(
        subdirectory=value_of(project.subdirectory) or "",
        patches=tuple(_existing_path(patch, "patch", problems) for patch in project.patches),
    )
    if project.git:
        origin = replace(_seen_from(folder, project.git, problems), ref=value_of(project.ref))
        return folder, replace(source, origin=origin)
    if project.pypi:
        return folder, replace(source, origin=project.pypi.value)
    if project.path is None:
        return folder, source
    path = _existing_path(project.path, "project", problems)
    if not project.is_shorthand and os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
        source = replace(source, origin=SdistSource(path))
    return path, source


def rebased_requirement(text: str, span: Span, problems: Problems) -> str:
    """Make the path of a base's `name @ ./path` relative to the matrix that extends it."""
    if "@" not in text:
        return text
    requirement = Requirement(text)
    parts = urlsplit(requirement.url or "/")
    if parts.scheme not in ("", "file") or parts.path.startswith("/"):
        return text
    base_folder = os.path.relpath(problems.path_of(span).parent.resolve(), problems.paths[0].parent.resolve())
    if base_folder == ".":
        return text
    fragment = f"#{parts.fragment}" if parts.fragment else ""
    requirement.url = f"{quote(base_folder)}/{parts.path}{fragment}"
    return str(requirement)


def _existing_path(item: Located[str], what: str, problems: Problems) -> Path:
    path = Path(os.path.realpath(problems.path_of(item.span).parent / item.value))
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
        problems.warn(item.span, f"there is no {what} at {path}")
    return path


def _seen_from(folder: Path, git: Located[GitSource], problems: Problems) -> GitSource:
    """Make a repository's relative path start at `folder`, so that the lock moves with the checkout."""
    source = git.value
    if not source.is_path or source.url.startswith("/"):
        return source
    repository = _existing_path(Located(source.url, git.span), "repository", problems)
    return replace(source, url=os.path.relpath(repository, folder), start=folder)
