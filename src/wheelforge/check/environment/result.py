"""What the check says of an environment."""

from dataclasses import dataclass, field

from wheelforge.check.result import FileResult


@dataclass(frozen=True)
class EnvironmentResult:
    source: str
    """The environment or the requirements files, as they were given."""
    files: tuple[FileResult, ...] = field(repr=False)
    """One for each distribution that holds GPU code, links a CUDA library, or could not be read."""
    distributions: int
    """How many were looked at."""
    notes: tuple[str, ...] = ()
    """What was read in another way than usual, or not at all."""

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.files)

    def __bool__(self) -> bool:
        """So that an assertion which forgets `.ok` is no pass."""
        return self.ok
