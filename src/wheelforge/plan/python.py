"""CPython versions."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, order=True)
class PythonVersion:
    """A version such as `3.12`, or `3.14t` for the free-threaded build."""

    major: int
    minor: int
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse what `str` gives. The matrix reads the other spellings, such as `cp312`."""
        major, minor = text.removesuffix("t").split(".")
        return cls(int(major), int(minor), free_threaded=text.endswith("t"))

    def __str__(self) -> str:
        return f"{self.number}t" if self.free_threaded else self.number

    @property
    def number(self) -> str:
        """`3.14`, also for `3.14t`."""
        return f"{self.major}.{self.minor}"

    @property
    def interpreter_tag(self) -> str:
        """`cp314`, also for `3.14t`."""
        return f"cp{self.major}{self.minor}"

    @property
    def abi_tag(self) -> str:
        """`cp314` or `cp314t`."""
        return f"{self.interpreter_tag}t" if self.free_threaded else self.interpreter_tag
