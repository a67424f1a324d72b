"""The machine's job slots: a locked file for each. They bound the product of cells, jobs and threads."""

import fcntl
import os
import time

from .settings import Settings

_SECONDS_BETWEEN_TRIES = 0.02


class JobSlots:
    """Entering waits for one slot, takes up to `most`, and gives their number.

    A step of one of the long files holds a shared lock on the slots' folder while it waits. Others then stand
    back, so that the build does not end with one long file and idle cores.
    """

    def __init__(self, settings: Settings, most: int = 1) -> None:
        self._settings = settings
        self._most = most
        self._taken: list[int] = []

    def __enter__(self) -> int:
        is_long = self._settings.source in self._settings.long_files
        queue = os.open(self._settings.slots, os.O_RDONLY)
        try:
            if is_long:
                fcntl.flock(queue, fcntl.LOCK_SH)
            while True:
                if is_long or not self._long_file_waits(queue):
                    self._take_free_slots()
                if self._taken:
                    return len(self._taken)
                time.sleep(_SECONDS_BETWEEN_TRIES)
        finally:
            os.close(queue)

    def __exit__(self, *error: object) -> None:
        for slot in self._taken:
            os.close(slot)

    def _long_file_waits(self, queue: int) -> bool:
        if not self._settings.long_files:
            return False
        if not _try_to_lock(queue):
            return True
        fcntl.flock(queue, fcntl.LOCK_UN)
        return False

    def _take_free_slots(self) -> None:
        for number in range(self._settings.jobs):
            if len(self._taken) < self._most:
                slot = os.open(f"{self._settings.slots}/{number}", os.O_RDONLY)
                if _try_to_lock(slot):
                    self._taken.append(slot)
                else:
                    os.close(slot)


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
