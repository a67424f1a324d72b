"""One list of targets, as each build system wants it written."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import combinations

from wheelforge.cuda import Target

Targets = tuple[Target, ...]
Tags = Mapping[int, tuple[str, ...]]
"""The tags of each SM number."""

# SM numbers that only some releases of torch know, each with one that all of them do.
_TORCH_NEIGHBOURS = {88: 86, 101: 100, 107: 103}
# Every torch can spell these. The newest come first, since a project may refuse old ones.
_TORCH_MARKERS = (90, 89, 86, 80, 87, 75, 72, 70, 62, 61, 60, 53, 52, 50)


def names(targets: Iterable[Target]) -> str:
    """Spell targets as `sm_80 compute_90`."""
    return " ".join(map(str, targets))


def cmake(targets: Targets) -> str:
    """Spell targets for CMake, as `80-real;90-virtual`."""
    words = []
    for target in targets:
        kind = "virtual" if target.ptx else "real"
        words.append(f"{target.arch}-{kind}")
    return ";".join(words)


def gencode(targets: Targets) -> str:
    """Spell targets for nvcc, as `-gencode=arch=compute_80,code=sm_80`."""
    return " ".join(f"-gencode=arch=compute_{target.arch},code={target}" for target in targets)


def archs(targets: Targets, tags: Tags) -> list[str]:
    """List the architectures as `80` and `90a`, each followed by its tags as `+TAG`."""
    words = []
    for target in targets:
        words.append("+".join([target.arch, *tags.get(target.sm, ())]))
    return list(dict.fromkeys(words))


def numbers(targets: Targets) -> list[int]:
    """List the SM numbers, such as 80 and 90."""
    return list(dict.fromkeys(target.sm for target in targets))


def dotted(targets: Targets) -> list[str]:
    """List the architectures as `8.0` and `9.0a`."""
    return list(dict.fromkeys(f"{target.gpu}{target.suffix}" for target in targets))


@lru_cache(maxsize=1024)
def torch(lists: tuple[Targets, ...]) -> tuple[dict[Targets, str], str]:
    """Spell each list of one build as TORCH_CUDA_ARCH_LIST, with the JSON that corrects what it cannot spell.

    nvcc's launcher knows a list only by the targets that torch emits for it. So a list that torch cannot
    spell must not come out like any other list of the build, and gets a marker target where it would.
    """
    taken = set(lists)
    spellings = {}
    fixes = {}
    for exact in dict.fromkeys(lists):
        emitted = _nearest_for_torch(exact)
        if emitted != exact:
            emitted = next(marked for marked in _with_markers(emitted) if marked not in taken)
            taken.add(emitted)
            fixes[" ".join(sorted(map(str, emitted)))] = names(exact)
        spellings[exact] = _torch_arch_list(emitted)
    fixes_json = json.dumps(fixes, sort_keys=True) if fixes else ""
    return spellings, fixes_json


def _torch_arch_list(targets: Targets) -> str:
    """Spell targets as `8.0;9.0+PTX`."""
    words = []
    for target in targets:
        if target.ptx:
            continue
        word = f"{target.gpu}{target.suffix}"
        if Target(target.sm, target.suffix, ptx=True) in targets:
            word += "+PTX"
        words.append(word)
    return ";".join(words)


def _nearest_for_torch(targets: Targets) -> Targets:
    """Return the nearest list that torch can spell.

    torch has no `f` targets, and gives PTX only together with machine code.
    """
    nearest = set()
    for target in targets:
        sm = _TORCH_NEIGHBOURS.get(target.sm, target.sm)
        suffix = target.suffix.replace("f", "")
        nearest.add(Target(sm, suffix))
        if target.ptx:
            nearest.add(Target(sm, suffix, ptx=True))
    return tuple(sorted(nearest))


def _with_markers(targets: Targets) -> Iterator[Targets]:
    """Yield the list with ever more markers; then, for one that holds them all already, the markers alone."""
    for base in (targets, ()):
        unused = [Target(sm) for sm in _TORCH_MARKERS if Target(sm) not in base]
        fewest = 0 if base else 1
        for count in range(fewest, len(unused) + 1):
            for markers in combinations(unused, count):
                yield tuple(sorted((*base, *markers)))
