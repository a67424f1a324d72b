"""The names of kernels and files: showing them, matching them with globs, and pairing them across builds."""

import fnmatch
import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from wheelforge.support.text import listed

_LONGEST_MANGLED = 16_384  # The demangler recurses, so far longer names could overflow the stack.
_LONGEST_SHOWN = 80
_UNWRITTEN_NAMESPACE = re.compile(r"\(anonymous namespace\)::|\b(?:CUB|THRUST)_[0-9]\w*::")
# nvcc puts this before a static kernel of relocatable code; the number is the length of the file's id.
_STATIC_PREFIX = re.compile(r"__nv_static_([0-9]{1,4})_")
# CUB and Thrust put their version and the target list into a namespace, and name tunings by the newest SM.
_CUB_NAMESPACE = re.compile(r"\b(?:(?:CUB|THRUST)_[0-9]\w*|_V_[0-9]\w*)::")
_CUB_TUNING = re.compile(r"(?<=::Policy)[0-9]{3,4}\b")
_FILE_NAMESPACE = re.compile(r"\b_INTERNAL_[0-9a-f]{8}_\w+::")
_REPAIR_HASH = re.compile(r"-[0-9a-f]{8,32}(?=\.)")


def demangle(kernel: str) -> str:
    """Return a kernel's C++ signature, or the name itself where it has none."""
    import pycxxfilt  # Most checks name no kernel.

    if static := _STATIC_PREFIX.match(kernel):
        file_id_length = int(static[1])
        kernel = kernel[static.end() + file_id_length + 1 :] or kernel
    if not kernel.startswith("_Z") or len(kernel) > _LONGEST_MANGLED:
        return kernel
    try:
        return (pycxxfilt.demangle(kernel) or kernel).removeprefix("void ")
    except ValueError:
        return kernel


def short_name(kernel: str) -> str:
    """Shorten a kernel's name to fit a line: `int4_gemm<half, 64>(…)`."""
    signature = _as_written(kernel)
    name = _without_last(signature, "()")
    parameters = "(…)" if name != signature else ""
    if len(name) > _LONGEST_SHOWN:
        ellipsis = "…>" if name.endswith(">") else "…"
        name = name[:_LONGEST_SHOWN] + ellipsis
    return name.replace("\n", "\\n") + parameters


def name_some(kernels: Collection[str], most: int = 2) -> str:
    """Name a few of the kernels and count the rest: `a(…), b(…) and 7 more`."""
    names = list(map(short_name, heapq.nsmallest(most, kernels)))
    if sum(map(len, names)) > _LONGEST_SHOWN:
        names = names[:1]
    if rest := len(kernels) - len(names):
        return f"{listed(names)} and {rest:,} more"
    return listed(names)


def matching(kernels: Iterable[str], pattern: str) -> frozenset[str]:
    """Return the kernels that a glob names. Parameters do not count: `*int4*` must not pick `copy(int4*)`."""
    matches = re.compile(fnmatch.translate(pattern)).match
    if pattern.startswith(("_Z", "__nv_static_")):
        return frozenset(filter(matches, kernels))
    return frozenset(kernel for kernel in kernels if any(map(matches, _spellings(kernel))))


def matching_any(kernels: Collection[str], patterns: Iterable[str]) -> frozenset[str]:
    return frozenset().union(*(matching(kernels, pattern) for pattern in patterns))


@lru_cache(maxsize=2**16)
def _spellings(kernel: str) -> frozenset[str]:
    """Return a kernel's name with and without namespaces, and with and without template arguments."""
    full = _without_last(_as_written(kernel), "()")
    plain = _without_last(full, "<>")
    start = len(plain) - len(plain.rpartition("::")[2])
    return frozenset((full, plain, full[start:], plain[start:]))


def _as_written(kernel: str) -> str:
    """Demangle a name, without the namespaces that its source does not show."""
    return _UNWRITTEN_NAMESPACE.sub("", demangle(kernel))


def _without_last(text: str, pair: str) -> str:
    """Drop the bracketed group that ends the text."""
    if text.endswith(pair[1]):
        depth = 0
        for bracket in re.finditer(f"[{pair}]", text[::-1]):
            depth += 1 if bracket[0] == pair[1] else -1
            if depth == 0:
                return text[: -bracket.end()]
    return text


def stable_names(old: Collection[str], new: Collection[str]) -> dict[str, str]:
    """Map each mangled name to a name that is equal for the same kernel in both builds."""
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
    return {kernel: old_signatures.get(signature, signature) for kernel, signature in signatures.items()}


def _signature(kernel: str) -> str:
    """Demangle a name, without what changes from one build to the next."""
    name = _FILE_NAMESPACE.sub("", _CUB_NAMESPACE.sub("", demangle(kernel)))
    return _CUB_TUNING.sub("", name) if "cub::" in name else name


def _overloads(signatures: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for signature in signatures:
        found[_without_last(signature, "()")].append(signature)
    return found


def file_matches(path: str, pattern: str) -> bool:
    """Whether a glob names the path or an end of it, before or after a repair tool put a hash in the name."""
    for spelling in (path, _REPAIR_HASH.sub("", path)):
        parts = spelling.split("/")
        for start in range(len(parts)):
            if fnmatch.fnmatchcase("/".join(parts[start:]), pattern):
                return True
    return False


def any_file_matches(paths: Iterable[str], pattern: str) -> bool:
    return any(file_matches(path, pattern) for path in paths)
