"""What wheelforge tells the launcher, and the stable names that it gives to folders."""

import json
import os
import re
from functools import cached_property
from pathlib import Path

VARIABLE = "WHEELFORGE_LAUNCHER"


class Settings:
    """Not a dataclass: importing that module would add a third to the start of every compiler call."""

    def __init__(
        self, store: str | None, journal: str, slots: str, jobs: int, toolchain: str, folders: dict[str, str]
    ) -> None:
        self.store = store
        """The compiler cache; None to leave all work to the real compiler."""
        self.journal, self.slots, self.jobs = journal, slots, jobs
        self.toolchain = toolchain
        """A hash that changes with any compiler."""
        self.folders = folders
        """Real folders, which differ between cells and machines, and the name that each goes by."""

    @classmethod
    def load(cls) -> "Settings":
        return cls(**json.loads(os.environ[VARIABLE]))

    @cached_property
    def _names(self) -> list[tuple[str, str]]:
        folders = dict(self.folders)
        # Build backends compile in a temporary folder with a random name.
        scratch = Path(os.environ.get("TMPDIR", "/tmp"))
        if scratch in Path.cwd().parents:
            folders.setdefault(str(scratch / Path.cwd().relative_to(scratch).parts[0]), "/build")
        return sorted(folders.items(), key=lambda item: len(item[0]))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(re.escape(real) + r"(?![\w.-])" for real, _ in reversed(self._names)))

    def stable(self, text: str) -> str:
        """The text with each real folder called by its stable name."""
        names = dict(self._names)
        return self._pattern.sub(lambda found: names[found[0]], text)

    def prefix_maps(self, lead: str) -> list[str]:
        """Flags that keep the real folders out of `__FILE__` and debug data. gcc tries the last one first."""
        # nvcc hands the flag to a shell, after splitting it at commas.
        quote = '"' if lead else ""
        return [f"{lead}{quote}-ffile-prefix-map={real}={name}{quote}" for real, name in self._names]
