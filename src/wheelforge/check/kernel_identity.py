"""Recognising a kernel in another build, even if its mangled name has changed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from wheelforge.check.names import demangle, without_last

# CUB and Thrust put their version and the target list into a namespace, and name tunings by the newest SM.
_CUB_NAMESPACE = re.compile(r"\b(?:(?:CUB|THRUST)_[0-9]\w*|_V_[0-9]\w*)::")
_CUB_TUNING = re.compile(r"(?<=::Policy)[0-9]{3,4}\b")
_FILE_NAMESPACE = re.compile(r"\b_INTERNAL_[0-9a-f]{8}_\w+::")


def stable_names(old: Collection[str], new: Collection[str]) -> dict[str, str]:
    """For each mangled name, a name that is equal for the same kernel in both builds."""
    signatures = {kernel: _signature(kernel) for kernel in {*old, *new}}
    before = {signatures[kernel] for kernel in old}
    after = {signatures[kernel] for kernel in new}
    removed = _overloads(before - after)
    added = _overloads(after - before)
    # A kernel whose parameters changed is the same kernel. With several overloads, nothing is assumed.
    old_signatures = {}
    for name, overloads in removed.items():
        if len(overloads) == 1 and len(added.get(name, ())) == 1:
            old_signatures[added[name][0]] = overloads[0]
    names = {}
    for kernel, signature in signatures.items():
        names[kernel] = old_signatures.get(signature, signature)
    return names


def _signature(kernel: str) -> str:
    name = _FILE_NAMESPACE.sub("", _CUB_NAMESPACE.sub("", demangle(kernel)))
    return _CUB_TUNING.sub("", name) if "cub::" in name else name


def _overloads(signatures: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for signature in signatures:
        found[without_last(signature, "()")].append(signature)
    return found
