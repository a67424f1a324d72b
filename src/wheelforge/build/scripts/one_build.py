"""Put into the test environment of a bundle or split wheel: fails a Python that opened another build.

Native code can open a copy of a library past the loader. The wrong one loads, and fails only on some GPUs.
"""

import atexit
import os
import sys
from pathlib import Path


def watch(variables: list[str], others: dict[str, list[str]]) -> None:
    """Check at exit that no other build was opened.

    `others` has the files that must stay closed, by the values of the variables that force a build.
    """
    forced = " ".join(os.environ.get(name, "") for name in variables)
    atexit.register(_refuse, others.get(forced, []))


def _refuse(members: list[str]) -> None:
    mapped = Path("/proc/self/maps").read_bytes()
    for member in members:
        if os.fsencode(f"/{member}\n") in mapped:
            sys.stdout.flush()
            print(f"ImportError: {member} was opened, which is of another build", file=sys.stderr, flush=True)
            os._exit(1)
