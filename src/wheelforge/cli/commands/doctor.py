"""`wheelforge doctor`: check whether this machine can build and test."""

import argparse
import dataclasses
import json

from wheelforge.support.errors import UnavailableError
from wheelforge.support.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def run(arguments: argparse.Namespace) -> int:
    from wheelforge.build.doctor import examine  # Slow to import, and --help does not need it.

    observations = examine()
    ok = all(observation.status != "problem" for observation in observations)
    if arguments.json:
        topics = [dataclasses.asdict(observation) for observation in observations]
        print(json.dumps({"schema": 1, "ok": ok, "topics": topics}, indent=2))
    else:
        for observation in observations:
            prefix = f"{observation.status:<9}{observation.topic:<13}"
            indent = " " * len(prefix)
            print(prefix + printable(observation.message).replace("\n", f"\n{indent}"))
    return 0 if ok else UnavailableError.exit_code
