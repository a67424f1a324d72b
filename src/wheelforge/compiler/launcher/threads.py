"""nvcc's `--threads`, which wheelforge sets from the free job slots."""

import re
from collections.abc import Sequence
from itertools import islice

from .target_flags import takes_foreign_option


def count_targets(words: Sequence[str]) -> int:
    return max(1, sum(word.startswith(("-gencode", "--generate-code")) for word in words))


def without_threads(words: Sequence[str]) -> list[str]:
    """A project's own `--threads` would multiply with the jobs, past what fits in memory."""
    kept: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if takes_foreign_option(word):
            kept += [word, *islice(remaining, 1)]
        elif word in ("-t", "--threads"):
            value = list(islice(remaining, 1))
            if not "".join(value).isdecimal():
                kept += [word, *value]
        elif not re.fullmatch(r"(-t=?|--threads=)\d+", word):
            kept.append(word)
    return kept
