"""Finding a cuobjdump that can read a toolkit's output."""

import re
import shutil
from pathlib import Path

from wheelforge.cuda import Toolkit
from wheelforge.support import process

# Earlier ones drop the suffixes a and f. Later ones abort on old targets and on some output of CUDA 12.
_FOR_OLD_CODE = Toolkit(12, 9)
_RELEASE = re.compile(r"release (\d+)\.(\d+)")


def cuobjdump_version(cuda: Toolkit | None) -> Toolkit:
    """Return the release of cuobjdump to use. `cuda` is the newest toolkit that made the code, if known."""
    return max(cuda or _FOR_OLD_CODE, _FOR_OLD_CODE)


def find_cuobjdump(cuda: Toolkit | None) -> Path:
    """Return the cuobjdump on the PATH if its release fits, and otherwise install conda-forge's."""
    wanted = cuobjdump_version(cuda)
    installed = shutil.which("cuobjdump")
    if installed:
        version = _version(installed)
        if version and version.major == wanted.major and version >= wanted:
            return Path(installed)
    from wheelforge.toolchain.conda import unlocked_environment  # Slow to import.

    return unlocked_environment([f"cuda-cuobjdump {wanted}.*"]) / "bin" / "cuobjdump"


def _version(program: str) -> Toolkit | None:
    found = _RELEASE.search(process.capture([program, "--version"], env={}).stdout)
    return Toolkit(int(found[1]), int(found[2])) if found else None
