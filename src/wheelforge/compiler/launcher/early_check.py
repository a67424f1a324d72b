"""Stopping a build at the first compile that dooms its wheel, hours before the check would say so."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from . import journal
from .options import option_value
from .recipe import Unit
from .settings import PROJECT, Settings
from .steps import StepFailed
from .target_flags import TargetFlags, number_of
from .targets import cell_targets

_MAKES_OBJECT = {"-c", "--compile", "-dc", "--device-c", "-shared", "--shared", "-lib", "--lib"}
_DEVICE_LTO = {"-dlto", "--dlink-time-opt"}
_KERNEL = re.compile(rb"^(?:\.\w+ )?\.entry (?!\w*EmptyKernel)", re.MULTILINE)
_MAIN_FUNCTION = re.compile(rb"\bint\s+main\s*\(")


def refuse_missing_targets(source: str, unit: Unit, words: Sequence[str], settings: Settings) -> None:
    """Call it once the unit is compiled. Whatever might still pass is left to the check."""
    flags = TargetFlags(words)
    found = flags.targets
    missing = [target for target in cell_targets() if target not in found]
    if not settings.stop_early or not found or not missing or flags.arch in ("all", "all-major"):
        return
    # With link-time optimisation, the link decides the targets.
    if not _DEVICE_LTO.isdisjoint(words) or any(target.startswith("lto_") for target in found):
        return
    name = journal.stable_path(settings, source)
    output = journal.stable_path(settings, option_value(words, "-o", "--output-file") or source)
    if not name.startswith(f"{PROJECT}/") or _MAKES_OBJECT.isdisjoint(words) or output == "/dev/null":
        return
    if _is_one_file_for_each_gpu(found, output) or _MAIN_FUNCTION.search(Path(source).read_bytes()):
        return
    ptx = Path(option_value(unit.targets[0].cicc, "-o") or "")
    if not _KERNEL.search(ptx.read_bytes()):
        return
    journal.note(
        settings, "targets-missing", json.dumps({"source": name, "found": found, "missing": missing})
    )
    message = f"error: wheelforge: {source} is compiled without {' '.join(missing)}\n"
    raise StepFailed(1, message.encode())


def _is_one_file_for_each_gpu(targets: Sequence[str], output: str) -> bool:
    """As with `gemm_sm80.o`, beside which a `gemm_sm90.o` may follow."""
    numbers = set(map(number_of, targets))
    return len(numbers) == 1 and re.search(rf"(?<!\d){numbers.pop()}(?!\d)", output) is not None
