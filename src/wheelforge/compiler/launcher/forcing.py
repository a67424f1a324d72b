"""`force-targets`: an nvcc call gets the cell's targets in place of the project's own."""

import json
from collections.abc import Sequence

from . import journal
from .modules import claiming_module
from .options import source_files
from .settings import Settings
from .target_flags import TargetFlags, arch_of, gencode_flags, is_specific, number_of

# These write text or intermediate code, for one target.
WRITES_PORTABLE_CODE = {
    *("-ptx", "--ptx", "-optix-ir", "--optix-ir", "-ltoir", "--ltoir", "-E", "--preprocess"),
    *("-M", "--generate-dependencies", "-MM", "--generate-nonsystem-dependencies"),
}
WRITES_CUBIN = {"-cubin", "--cubin"}
_COMPILES = {"-c", "--compile", "-dc", "--device-c"}
_DEVICE_LTO = {"-dlto", "--dlink-time-opt"}


def forced(flags: TargetFlags, wanted: Sequence[str], settings: Settings) -> list[str] | None:
    """The call's new words, or None if it stays as it is."""
    words, own = flags.other_words, flags.targets
    # A cubin holds one target, and the project names the file after it.
    if set(own) == set(wanted) or not WRITES_CUBIN.isdisjoint(words):
        return None
    if own and (module := claiming_module(settings.modules, words, own)):
        _note(settings, flags, own, f"module {module} claims it")
        return None
    targets = _replacement(own, wanted)
    if targets is None:
        _note(settings, flags, own, "its code is for those GPUs alone")
        return None
    if WRITES_PORTABLE_CODE.isdisjoint(words):
        _note(settings, flags, targets)
        return with_targets(words, own, targets)
    target = portable_target(own, targets)
    _note(settings, flags, [target])
    if any(each.startswith("lto_") for each in own) and _DEVICE_LTO.isdisjoint(words):
        words = [*words, "-dlto"]
    return [*words, f"-arch={target}"]


def portable_target(own: Sequence[str], targets: Sequence[str]) -> str:
    """Choose the one target whose intermediate code runs on the GPUs of all: the oldest, without a suffix.

    Only a call that asked for `90a` itself keeps that suffix.
    """
    oldest = min(targets, key=number_of)
    is_own = arch_of(oldest) in map(arch_of, own)
    return f"compute_{arch_of(oldest) if is_own else number_of(oldest)}"


def _replacement(own: Sequence[str], wanted: Sequence[str]) -> list[str] | None:
    """Code for `90a` is never compiled for another target in its place: it would fail, or become a stub."""
    wanted_numbers = set(map(number_of, wanted))
    specific = [target for target in own if is_specific(target)]
    kept = [target for target in specific if number_of(target) in wanted_numbers]
    specific_numbers = set(map(number_of, specific))
    if own and all(number_of(target) in specific_numbers for target in own):
        plain_machine_code = [t for t in own if t.startswith("sm_") and not is_specific(t)]
        if not plain_machine_code:
            return [target for target in kept if target in wanted] or kept or None
    # nvcc refuses the plain and the `f` form of one SM together.
    others = [target for target in wanted if f"{target}f" not in kept]
    return list(dict.fromkeys([*others, *(t for t in kept if not t.startswith("compute_"))]))


def with_targets(words: Sequence[str], own: Sequence[str], targets: Sequence[str]) -> list[str]:
    """Add the flags for these targets. A compile for link-time optimisation stays one."""
    asks_by_option = not _DEVICE_LTO.isdisjoint(words) and not _COMPILES.isdisjoint(words)
    kinds = {target.partition("_")[0] for target in own}
    if not asks_by_option and "lto" not in kinds:
        return [*words, *gencode_flags(targets)]
    machine_code = [target for target in targets if target.startswith("sm_")]
    result = [f"lto_{arch_of(target)}" for target in machine_code]
    result += [target for target in targets if target not in machine_code]
    if "sm" in kinds and not asks_by_option:
        result += machine_code
    # nvcc refuses -dlto beside -gencode in a compile.
    kept_words = [word for word in words if not (asks_by_option and word in _DEVICE_LTO)]
    return [*kept_words, *gencode_flags(result)]


def _note(
    settings: Settings, flags: TargetFlags, targets: Sequence[str], why_left: str | None = None
) -> None:
    change = {
        "sources": [journal.stable_path(settings, source) for source in source_files(flags.other_words)],
        "before": flags.targets or [str(flags.arch)],
        "after": targets,
        "why_left": why_left,
    }
    journal.note(settings, "forced", json.dumps(change))
