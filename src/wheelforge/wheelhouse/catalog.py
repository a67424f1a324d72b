"""Finding a few wheels in a folder of thousands, without reading every manifest each time."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from wheelforge.support.locks import folder_lock
from wheelforge.wheelhouse.folder import BuiltWheel, read_built_wheel
from wheelforge.wheelhouse.manifest import SUFFIX, Manifest, manifest_path

DRAFT_SUFFIX = ".wheelforge.part"


class Catalog:
    """The names of a folder's manifests, each filed under the marks that `marks_of` gives it.

    It holds no manifest: those that are asked for are read anew. The folder is listed again only when another
    process has changed it.
    """

    def __init__(self, folder: Path, marks_of: Callable[[Manifest], Iterable[str]] = lambda _: ()) -> None:
        self.folder = folder
        self._marks_of = marks_of
        self._threads = threading.RLock()
        self._listed_at: tuple[int, int] | None = None
        self._inodes: dict[str, int] = {}
        """By the name of each manifest. One that is replaced gets another."""
        self._unread: set[str] = set()
        self._marked: dict[str, set[str]] = defaultdict(set)
        self._drafts: list[Path] = []

    def wheels(self, *conditions: Collection[str]) -> list[BuiltWheel]:
        """The wheels that have one of the marks of each condition. Give the rarest condition first."""
        with self._threads:
            self._list_if_changed()
            self._read_new()
            names = self._names(conditions)
        return [built for name in sorted(names) if (built := read_built_wheel(self.folder / name))]

    @contextlib.contextmanager
    def changing(self) -> Iterator[Callable[[Path], None]]:
        """Keep other runs out, and clear their drafts. Yields what to call with each wheel that changes."""
        with self._threads, folder_lock(self.folder):
            self._list_if_changed()
            while self._drafts:
                self._drafts.pop().unlink(missing_ok=True)
            self._listed_at = self._state()
            try:
                yield self._note_change
            except BaseException:
                self.forget_listing()
                raise
            self._listed_at = self._state()

    def forget_listing(self) -> None:
        """List the folder at the next use. Its time misses a change within one tick of the clock."""
        self._listed_at = None

    def _state(self) -> tuple[int, int]:
        try:
            status = self.folder.stat()
        except FileNotFoundError:
            return 0, 0
        return status.st_ino, status.st_ctime_ns

    def _list_if_changed(self) -> None:
        state = self._state()
        if state == self._listed_at:
            return
        inodes = {}
        self._drafts = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                if entry.name.endswith(f".whl{SUFFIX}"):
                    inodes[entry.name] = entry.inode()
                elif entry.name.endswith(DRAFT_SUFFIX):
                    self._drafts.append(Path(entry))
        self._unread.update(name for name, inode in inodes.items() if self._inodes.get(name) != inode)
        self._inodes = inodes
        self._listed_at = state

    def _note_change(self, wheel: Path) -> None:
        manifest = manifest_path(wheel)
        self._inodes.pop(manifest.name, None)
        with contextlib.suppress(FileNotFoundError):
            self._inodes[manifest.name] = manifest.stat().st_ino
            self._unread.add(manifest.name)

    def _read_new(self) -> None:
        for name in sorted(self._unread):
            if built := read_built_wheel(self.folder / name):
                for mark in self._marks_of(built.manifest):
                    self._marked[mark].add(name)
            self._unread.remove(name)

    def _names(self, conditions: Iterable[Collection[str]]) -> set[str]:
        names: set[str] | None = None
        for marks in conditions:
            filed = [self._marked.get(mark, set()) for mark in marks]
            names = set().union(*(each if names is None else each & names for each in filed))
        return set(self._inodes) if names is None else {name for name in names if name in self._inodes}
