"""Finding the least of torch's headers with which a source means the same.

The search starts from each of `_STARTS` in turn. Where the compiler then misses a macro or a name, the header
that gave it to the unchanged source is added. A guess may be wrong, since the compiler judges each.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from .includes import TORCH, Include, Listing, is_own
from .steps import StepFailed
from .trials import Trial

BINDINGS = "torch/python.h"
_ALL_OPERATORS = "ATen/Functions.h"
_PYTHON = "Python.h"
_STARTS = {
    "ATen/core/Tensor.h": (_ALL_OPERATORS, _PYTHON),
    "torch/types.h": (_PYTHON,),
    BINDINGS: (),
}
"""The lightest first, each with the headers that a file which starts from it must do without."""

_MOST_ROUNDS = 6
_WORTHWHILE_SIZE = 0.97
# Only torch/types.h puts ATen's names into torch's namespace.
_NEEDS_TYPES = re.compile(r"\btorch\s*::\s*Tensor\b")
_OPERATOR = re.compile(r"\bat\s*::\s*(\w+?)(?:_symint)?(?:_outf?|_)?\b")
_ERROR = re.compile(r"\berror\b[^:\n]*: (.*)")
_QUOTED = r"['\"\u2018](?:[\w ]+::)*(\w+)['\"\u2019]"
_NO_MEMBER = re.compile(
    rf"has no member (?:class )?{_QUOTED}|{_QUOTED} (?:is not a member|in namespace|has not been declared in)"
)

Choice = dict[str, object]
"""The `level` of its start, its `headers`, and the headers that they have `replaced`."""


class _Refuted(Exception):
    """The source cannot do with these headers. The message says why."""


def umbrellas(listing: Listing) -> list[Include]:
    """List the project's includes that bring all operators: torch's C++ API, and mere lists of headers."""
    with_code = {file for file, _ in listing.pieces}
    found = []
    for include in listing.includes:
        file = listing.file_at(include) if is_own(include.file) else None
        if not file or not file.startswith(TORCH) or not _brings(listing, [include.header], _ALL_OPERATORS):
            continue
        if include.header.startswith("torch/") or file not in with_code:
            found.append(include)
    return found


def uses_python(listing: Listing) -> bool:
    return listing.file_of(_PYTHON) is not None


def _brings(listing: Listing, headers: Iterable[str], header: str) -> bool:
    return listing.file_of(header) in listing.reached_from(headers)


class Search:
    """The search for one source. `try_with` takes the headers that go, and those that come."""

    def __init__(self, original: Trial, try_with: Callable[[Collection[str], Sequence[str]], Trial]) -> None:
        self._original = original
        self._try_with = try_with
        self._listing = original.listing(0)
        self._umbrellas = list(dict.fromkeys(include.header for include in umbrellas(self._listing)))

    def run(self) -> tuple[list[Choice], str]:
        """Return the best choice and an untried one to fall back on, and why no lighter one will do."""
        reasons: list[str] = []
        for level, start in enumerate(_STARTS):
            replaced = self._replaceable(start)
            if not replaced:
                continue
            try:
                headers = self._complete(start, replaced)
            except _Refuted as refuted:
                reasons.append(str(refuted))
                continue
            choices: list[Choice] = [{"level": level, "headers": headers, "replaced": replaced}]
            if level == 0 and (replaced := self._replaceable("torch/types.h")):
                choices.append({"level": 1, "headers": ["torch/types.h"], "replaced": replaced})
            return choices, reasons[-1] if reasons else ""
        # Why torch/types.h will not do says most.
        return [], "; ".join(dict.fromkeys(reasons[-2:])) or "its other headers include as much"

    def _replaceable(self, start: str) -> list[str]:
        """List the umbrellas that neither the start nor one of the source's other headers includes anyway."""
        listing = self._listing
        staying = [start]
        for include in listing.includes:
            file = listing.file_at(include) if is_own(include.file) else None
            if file and not is_own(file) and include.header not in self._umbrellas:
                staying.append(include.header)
        if listing.file_of(start) not in listing.reached_from(self._umbrellas):
            return []
        if _ALL_OPERATORS in _STARTS[start] and _brings(listing, staying, _ALL_OPERATORS):
            return []
        reached = listing.reached_from(staying)
        return [header for header in self._umbrellas if listing.file_of(header) not in reached]

    def _complete(self, start: str, replaced: Sequence[str]) -> list[str]:
        """Add headers to the start until the source compiles, and return them if it then means the same."""
        headers = [start]
        if _ALL_OPERATORS in _STARTS[start]:
            if _NEEDS_TYPES.search(self._listing.own_code):
                raise _Refuted("it uses torch::Tensor, which needs torch/types.h")
            operators = {f"ATen/ops/{name}.h" for name in _OPERATOR.findall(self._listing.own_code)}
            headers += sorted(filter(self._listing.file_of, operators))
        for _ in range(_MOST_ROUNDS):
            wanted = self._wanted(self._try_with(replaced, headers), start)
            if not wanted:
                return [start, *sorted(headers[1:])]
            before = len(headers)
            for name, file in sorted(wanted.items()):
                header = self._listing.header_for(file)
                unwanted = (*_STARTS[start], *replaced)
                if header is None or any(_brings(self._listing, [header], each) for each in unwanted):
                    raise _Refuted(f"it uses {name}, of {header or file}")
                if not _brings(self._listing, headers, header):
                    headers.append(header)
            if len(headers) == before:
                break
        raise _Refuted(f"no header was found that adds {min(wanted)} to {start}")

    def _wanted(self, trial: Trial, start: str) -> dict[str, str]:
        """Judge a trial, by the cheapest step first. Returns the names that it lacks, each with its file."""
        try:
            for number in range(len(self._original.listings)):
                original, listing = self._original.listing(number), trial.listing(number)
                lost = original.macros.keys() - listing.macros.keys()
                names = original.tested_names
                is_same = listing.own_digest == original.own_digest
                if not is_same:
                    names = names | (listing.used_names - original.used_names)
                if lost & names:
                    return {name: original.macros[name] for name in lost & names}
                if not is_same:
                    raise _Refuted(f"with {start}, a macro changes its own lines")
        except StepFailed as failure:
            raise _Refuted(f"with {start}: {first_error(failure)}") from None
        listing = trial.listing(0)
        frees_of_python = uses_python(self._listing) and not uses_python(listing)
        if listing.size > _WORTHWHILE_SIZE * self._listing.size and not frees_of_python:
            raise _Refuted(f"{start} would save next to nothing")
        try:
            functions = trial.functions()
        except StepFailed as failure:
            if wanted := self._undeclared(failure, listing):
                return wanted
            raise _Refuted(f"with {start}: {first_error(failure)}") from None
        if function := changed_function(self.functions, functions):
            raise _Refuted(f"with {start}, the host code of {function} changes")
        return {}

    @cached_property
    def functions(self) -> list[tuple[str, str]]:
        return self._original.functions()

    def _undeclared(self, failure: StepFailed, listing: Listing) -> dict[str, str]:
        """Look up the names in the errors. Later errors may follow from the first, so few of them count."""
        errors = _ERROR.findall(os.fsdecode(failure.output))
        names = {"".join(found) for found in _NO_MEMBER.findall("\n".join(errors))}
        if errors and not _NO_MEMBER.search(errors[0]):
            names.update(re.findall(_QUOTED, errors[0])[:1])
        gone = [piece for piece in self._listing.pieces if piece[0] not in listing.real_names]
        wanted = {}
        for name in names:
            if file := _declaring(name, gone):
                wanted[name] = file
                continue
            # It may be a namespace, which many files open. Then its members decide.
            for member in set(re.findall(rf"\b{name}\s*::\s*(\w+)", listing.own_code)):
                if file := _declaring(member, gone):
                    wanted[f"{name}::{member}"] = file
        return wanted


def _declaring(name: str, pieces: Sequence[tuple[str, str]]) -> str | None:
    """Guess the file that declares a name: one that is named after it, or else the first to define it."""
    mentions = [(file, code) for file, code in pieces if name in code]
    for file, _ in mentions:
        if file.endswith((f"/ops/{name}.h", f"/{name}")):
            return file
    of_type = rf"\b(?:class|struct|enum)\b[^;{{<]*\b{name}\b[^;(]*\{{"
    of_other = rf"[\w>&*](?<!return)(?<!namespace) +{name}\s*[(=;{{]|\bnamespace {name} ="
    for pattern in (of_type, of_other):
        for file, code in mentions:
            if re.search(pattern, code):
                return file
    return None


def first_error(failure: StepFailed) -> str:
    output = os.fsdecode(failure.output).strip()
    error = _ERROR.search(output)
    return error[1] if error else output.rpartition("\n")[2]


def changed_function(before: Sequence[Sequence[str]], after: Sequence[Sequence[str]]) -> str | None:
    """Name the first function whose hash differs, or that only one side has."""
    for (name, digest), (_, other) in zip(before, after, strict=False):
        if digest != other:
            return name
    further = [*before[len(after) :], *after[len(before) :]]
    return further[0][0] if further else None
