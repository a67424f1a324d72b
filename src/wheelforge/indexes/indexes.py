"""Where wheels come from: pip's configuration, with a requirements file's options on top."""

import argparse
import ast
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

from wheelforge.support import process
from wheelforge.support.errors import UnavailableError
from wheelforge.support.redaction import redact

_SECTIONS = ("global", "download", "install", ":env:")
"""Of pip's configuration. A later one wins."""
_TRUE = ("1", "y", "yes", "t", "true", "on")


@dataclass
class Indexes:
    index_url: str | None = None
    extra_index_urls: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    no_index: bool = False
    prereleases: bool = False
    certificates: str | None = None

    @classmethod
    def of_pip(cls) -> "Indexes":
        settings = _pip_settings()
        indexes = cls(
            index_url=settings.get("index-url"),
            extra_index_urls=settings.get("extra-index-url", "").split(),
            trusted_hosts=settings.get("trusted-host", "").split(),
            no_index=settings.get("no-index", "").lower() in _TRUE,
            prereleases=settings.get("pre", "").lower() in _TRUE,
            certificates=settings.get("cert"),
        )
        for place in settings.get("find-links", "").split():
            indexes._add_links(place, Path())
        return indexes

    def update(self, options: argparse.Namespace, folder: Path) -> None:
        """With the options of one line of a file in that folder."""
        if options.index_url:
            # As with pip, it replaces all indexes so far.
            self.index_url = options.index_url
            self.extra_index_urls = []
        self.extra_index_urls += options.extra_index_url
        self.trusted_hosts += options.trusted_host
        self.no_index |= options.no_index
        self.prereleases |= options.pre
        for place in options.find_links:
            self._add_links(place, folder)

    def lines(self) -> list[str]:
        """As a requirements file has them, for pip and uv alike."""
        lines = [f"--find-links {place}" for place in self.find_links]
        if self.no_index:
            return [*lines, "--no-index"]
        if self.index_url:
            lines.append(f"--index-url {self.index_url}")
        return lines + [f"--extra-index-url {url}" for url in self.extra_index_urls]

    def _add_links(self, place: str, folder: Path) -> None:
        if "://" in place:
            self.find_links.append(place)
            return
        # pip passes over a folder that is not there.
        for path in (folder / place, Path(place).expanduser()):
            if path.exists():
                self.find_links.append(path.resolve().as_uri())
                return


def _pip_settings() -> dict[str, str]:
    done = process.capture([sys.executable, "-P", "-m", "pip", "config", "list"], env=os.environ)
    if done.returncode != 0:
        raise UnavailableError(redact(f"pip cannot read its configuration: {done.stderr or done.stdout}"))
    settings = {}
    for section in _SECTIONS:
        for line in done.stdout.splitlines():
            key, _, value = line.partition("=")
            if key.startswith(f"{section}."):
                settings[key.removeprefix(f"{section}.")] = ast.literal_eval(value)
    return settings
