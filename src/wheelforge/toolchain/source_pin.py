"""The lock's entry for the project's own source."""

from typing import Annotated

import pydantic

from wheelforge.plan.source import GitSource, PypiSource, SdistSource

Sha256 = Annotated[str, pydantic.StringConstraints(pattern="^[0-9a-f]{64}$")]
Commit = Annotated[str, pydantic.StringConstraints(pattern="^[0-9a-f]{40}$")]


class Tag(pydantic.BaseModel, frozen=True):
    """A git tag, as version tools see it."""

    commit: Commit
    annotated: int | None = pydantic.Field(default=None, exclude_if=lambda time: time is None)
    """When an annotated tag was made, in seconds since 1970."""


class GitPin(pydantic.BaseModel, frozen=True):
    """The commit that a repository's ref named when it was locked."""

    git: str
    ref: str | None
    commit: Commit
    tags: dict[str, Tag] = {}
    """Version tools read these, so a tag that moves later must not change the wheel's version."""

    def is_for(self, origin: object) -> bool:
        """Whether it pins what the matrix names now."""
        return isinstance(origin, GitSource) and (self.git, self.ref) == (origin.url, origin.ref)

    @property
    def content(self) -> object:
        """What decides the files and the version, wherever they are fetched from."""
        return self.model_dump(include={"commit", "tags"})


class SdistPin(pydantic.BaseModel, frozen=True):
    """The hash of an sdist."""

    sdist: str
    """`name==version`, or the name of a file on this machine."""
    sha256: Sha256

    def is_for(self, origin: object) -> bool:
        """Whether it pins what the matrix names now."""
        return isinstance(origin, PypiSource | SdistSource) and self.sdist == str(origin)

    @property
    def content(self) -> object:
        return self.sha256


SourcePin = GitPin | SdistPin
