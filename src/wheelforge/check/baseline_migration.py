"""Reading the findings of reports from before `facts`, which have those only in their messages.

The patterns describe the messages as they were then. They do not follow later changes of wording.
"""

import re
from collections.abc import Mapping
from typing import Any

_ACCEPTED = "The baseline has this finding, so it does not fail."
_NEEDED_DRIVER = re.compile(r"needs driver ([0-9]+)")
_OMITTED = re.compile(r" and ([0-9,]+) more$")
_TOO_NEW_SINCE = re.compile(r" \(3\.[0-9]+\)$")

# By code: a pattern, and the fact that each match gives. The group `each` is a list, with a fact an item.
_FACTS: dict[str, dict[str, str]] = {
    "unreadable": {
        r"^damage may hide device code": "damaged",
        r"^its symbols, or those of a library": "symbols",
        r"^(?:its files in|the folder) (.*) (?:were|was) not read: ": "folder {0}",
        r"^its record is damaged": "conda-record",
        r"^it is an editable install whose": "import-hook",
        r"^neither it nor what it requires was read": "no-wheel",
        # Any other reason was the error of a reader.
        r"(?s)\A(?!its files |the folder |its record |it is an edit|neither ).*It may hold": "refused",
    },
    "readers-disagree": {r"\n(.+?): ": "{0}"},
    "no-kernels": {r"^no CUDA kernel of": "none", r"^it seems to compile its kernels": "run-time"},
    "undecoded": {r"^the kernels of ": "images", r"^cannot tell whether driver": "driver"},
    "device-link": {r"link is missing for ([0-9,]+) object": "objects {0}"},
    "split-map": {
        r"has no file with kernels": "empty",
        r"has no kernels in (?P<each>.*), as other groups do": "library {each}",
        r"has no kernel for (?P<each>.*)": "target {each}",
    },
    "bundle-map": {
        r"but this wheel is no bundle": "no-bundle",
        r"^the bundle lacks (?P<each>.*), which": "missing {each}",
        r"^the bundle holds (?P<each>.*), which": "extra {each}",
        r"^METADATA does not require": "requires-torch",
    },
    "library-missing": {
        r"^it needs (.*), which no distribution": "{0}",
        r"^the bundle has no build for torch (.*), so": "torch {0}",
        r"^no build of the bundle can load whole": "no-build",
    },
    "module-missing": {
        r"^module (.*) (?:is on, but not in the wheel|reaches .*, but the group that is)": "module {0}",
        r"^no file with its kernels matches (.*)": "files {0}",
        r"^no kernel matches (.*)": "kernels {0}",
        r"^its kernels are empty on every target": "empty",
    },
    "module-present": {r" of module (.*) should be absent": "module {0}"},
    "target-missing": {
        r"^no kernel is built for": "everywhere",
        r"^no kernel of module (.*) is built for": "module {0}",
    },
    "gpu-unserved": {
        r"^no file with kernels matches (.*), which should serve": "files {0}",
        r"^(?:none of the project's kernels is|no build has code) for": "no-code",
    },
    "driver-too-old": {r"^(?:will not run|no build runs)": "code", r"^will not load": "functions"},
    "gpu-driver": {r"^there is no driver ([0-9]+)": "driver {0}"},
    "required-missing": {
        r"^no kernel matches (.*), which is required": "kernels {0}",
        r"\) are only in files or modules": "unserved",
        r"\) are missing on": "absent",
        r"\) are without a body on": "hollow",
    },
    "wheel-metadata": {
        r", but METADATA says (.*)": "METADATA {0}",
        r", but the dist-info folder says (.*)": "dist-info {0}",
        r"^it has several dist-info folders: (?P<each>.*)": "folder {each}",
        r"^it has no (WHEEL|RECORD)": "no {0}",
        r"^RECORD lists files that are not in the wheel: (?P<each>.*)": "gone {each}",
        r"^files are in the wheel but not in RECORD: (?P<each>.*)": "unlisted {each}",
        r"^files differ from their hash or size in RECORD: (?P<each>.*)": "changed {each}",
    },
    "cuda-label": {
        r"says CUDA (.*), but ": "claimed {0}",
        r"links the runtime of CUDA (.*)": "runtime {0}",
        r"compiled by CUDA (?P<each>.*)": "compiler {each}",
    },
    "python-tag": {
        r"is built for (?P<each>.*), but": "built {each}",
        r"the wheel is tagged (?P<each>.*)": "tag {each}",
    },
    "platform-tag": {
        r"^this library is for (\w+)": "{0}",
        r"^this library is for \w+ on (\w+)": "{0}",
        r" with (\w+), but the wheel": "{0}",
        r"the wheel is tagged (?P<each>.*)": "tag {each}",
    },
    "module-init": {r"^importing \S+ needs (\w+)": "{0}"},
    "abi3": {
        r"this library links (.*), which is one Python's": "{0}",
        r"the limited API(?: later)?: (?P<each>.*)": "{each}",
    },
    "symbol-version": {
        r"^it needs (?P<each>.*), which": "{each}",
        r", which (\S+) does not promise": "tag {0}",
    },
}


def migrated(finding: Mapping[str, Any], file: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a stored finding of this file with all the fields that a report has today."""
    if "facts" in finding:
        return finding
    builds, message = _without_builds(finding["message"], file.get("builds", ()))
    facts, omitted = _facts(finding["code"], message)
    needed = _NEEDED_DRIVER.search(message) if finding["code"] == "driver-too-old" else None
    return {
        "symbols": (),
        **finding,
        "facts": facts,
        "omitted_facts": omitted,
        "driver": int(needed[1]) if needed else None,
        "builds": builds,
        "accepted": message.endswith(_ACCEPTED),
    }


def _without_builds(message: str, all_builds: list[str]) -> tuple[list[str], str]:
    """Split off the names that start the message of a finding which only some builds of a bundle have."""
    start, _, rest = message.partition(": ")
    names = start.split(", ")
    return (names, rest) if set(names).issubset(all_builds) else ([], message)


def _facts(code: str, message: str) -> tuple[list[str], int]:
    """Return the facts that a message names, and how many it leaves out of a long list."""
    facts = []
    omitted = 0
    for pattern, fact in _FACTS.get(code, {}).items():
        for found in re.finditer(pattern, message, re.MULTILINE):
            items = found.groupdict().get("each", "")
            if more := _OMITTED.search(items):
                omitted += int(more[1].replace(",", ""))
                items = items[: more.start()]
            for item in items.split(", "):
                facts.append(fact.format(*found.groups(), each=_TOO_NEW_SINCE.sub("", item)))
    return facts, omitted
