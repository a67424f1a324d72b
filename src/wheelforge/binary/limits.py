"""Bounds on the work that one input can cause. Each lies well above what published wheels need."""

import threading

from wheelforge.support.errors import InputError
from wheelforge.support.text import format_size

MAX_MEMBER = 8 * 2**30
MAX_IMAGE = 2**30
MAX_NESTING = 4
BASE_ALLOWANCE = 2 * 2**30
ALLOWANCE_PER_BYTE = 200
ITEM_COST = 2**14
"""Charged for each member, fatbin and entry, so that a flood of empty ones is bounded too."""
STEP_COST = 2**10
"""Likewise for each kernel, cubin section, call and PTX statement that is looked at."""


class LimitError(InputError):
    """The input exceeds a limit. The reader adds the file's name to the message."""


class Cancelled(BaseException):
    """Ends the threads of a reading that has already failed or was interrupted."""


class Budget:
    """The bytes that one input may still unpack to, over all its layers and threads."""

    def __init__(self, input_size: int) -> None:
        self.input_size = input_size
        self._allowance = BASE_ALLOWANCE + ALLOWANCE_PER_BYTE * input_size
        self.spent = 0
        self._lock = threading.Lock()
        self._cancelled = False

    def spend(self, size: int) -> None:
        """Charge these bytes. Raises LimitError past the allowance, and Cancelled after `cancel`."""
        if self._cancelled:
            raise Cancelled
        with self._lock:
            self.spent += size
        if self.spent > self._allowance:
            raise LimitError(
                f"it unpacks to more than {format_size(self._allowance)}, the limit for a file of its size"
            )

    def cancel(self) -> None:
        """Make every thread of this reading stop at its next `spend`."""
        self._cancelled = True


def refuse_above(limit: int, size: int, what: str) -> None:
    """Raise LimitError if something unpacks to more than the limit."""
    if size > limit:
        raise LimitError(f"{what} unpacks to {format_size(size)}, above the limit of {format_size(limit)}")
