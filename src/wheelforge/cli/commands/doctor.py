"""`wheelforge doctor`: check whether this machine can build and test."""

import argparse

from wheelforge.cli import output
from wheelforge.support.errors import UnavailableError


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def run(arguments: argparse.Namespace) -> int:
    # Slow to import, and --help does not need it.
    from wheelforge.build.doctor import doctor_document, doctor_json, examine

    observations = examine()
    ok = all(observation.status != "problem" for observation in observations)
    if arguments.json:
        output.print_json(doctor_json(observations, ok))
    else:
        output.print_document(doctor_document(observations))
    return 0 if ok else UnavailableError.exit_code
