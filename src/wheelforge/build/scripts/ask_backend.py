"""Ask the build backend for its requirements, or for the wheel's, and write them as JSON.

Usage, in the project's folder: ask_backend requires|dependencies ANSWER_FILE EXTRAS
"""

import email
import json
import re
import sys
import tempfile
from pathlib import Path

import build


def dependencies(builder: build.ProjectBuilder, extras: list[str]) -> list[str]:
    """Return the wheel's requirements, with each marker on an extra made true or false."""
    with tempfile.TemporaryDirectory() as folder:
        metadata = email.message_from_bytes(Path(builder.metadata_path(folder), "METADATA").read_bytes())

    def decide(found: "re.Match[str]") -> str:
        return 'python_version >= "3"' if found[1] in extras else 'python_version < "3"'

    return [
        re.sub(r"""extra *== *["'](.+?)["']""", decide, line)
        for line in metadata.get_all("Requires-Dist", [])
    ]


def main(question: str, answer: str, extras: str) -> None:
    builder = build.ProjectBuilder(".")
    if question == "requires":
        found = sorted(builder.get_requires_for_build("wheel"))
    else:
        found = dependencies(builder, extras.strip("[]").split(","))
    Path(answer).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
