"""Asking both loaders about each library of a generated environment."""

import os
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

from dlopen.generate import generate
from dlopen.linker import Linker
from wheelforge.check.environment.find import find_installed
from wheelforge.check.environment.read import read_distributions
from wheelforge.check.loader.faults import faults_of
from wheelforge.check.loader.findings import judge_links
from wheelforge.check.loader.preloads import Loader, Package
from wheelforge.check.loader.system import this_machine

ANSWERS = (
    "cannot open shared",
    "undefined symbol",
    "version `",
    "invalid ELF",
    "too short",
    "cannot read",
    "executable",
    "wrong ELF class",
)


@dataclass
class Tally:
    answers: Counter = field(default_factory=Counter)
    """How often dlopen gave each kind of answer."""
    disagreements: list[str] = field(default_factory=list)


def compare_seeds(seeds, folder):
    tally = Tally()
    (folder / "linked").mkdir()
    linker = Linker(folder / "linked")
    for seed in seeds:
        generated = generate(seed, folder / str(seed), linker)
        variables = {"LD_LIBRARY_PATH": generated.library_path, "WHEELFORGE_CACHE": str(folder / "cache")}
        with mock.patch.dict(os.environ, variables):
            found = [f"seed {seed}: {each}" for each in _disagreements(generated, tally.answers)]
        tally.disagreements += found
        if not found:
            shutil.rmtree(folder / str(seed))
    return tally


def _disagreements(generated, answers):
    environment = find_installed(str(generated.prefix))
    loader = Loader(read_distributions(environment.distributions), this_machine(environment))
    libraries = loader.usable_libraries
    command = [
        generated.prefix / "bin/python",
        *generated.first,
        "--",
        *(each.location for each in libraries),
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    real = dict(zip(libraries, lines, strict=True))
    # A failed import ends the program, so there is no answer for the other libraries.
    for library in libraries:
        if library.location in map(str, generated.first) and not real[library].startswith("ok"):
            real = {library: real[library]}
            break

    for library, answer in real.items():
        answers[next((each for each in ANSWERS if each in answer), answer.split("\t")[0])] += 1
        load = Package(library.distribution, loader).load(library)
        faults = faults_of(load, loader)
        if bool(faults) == answer.startswith("ok"):
            yield f"{library.location}: dlopen says {answer!r}, and the check {faults}"
        elif not faults:
            root = str(generated.prefix.parent)
            loaded = {os.path.realpath(path) for path in answer.split("\t") if path.startswith(root)}
            expected = {path for path in load.process.by_identity if path.startswith(root)}
            if loaded != expected - {str(generated.prefix / "bin/python")}:
                yield f"{library.location}: dlopen takes {loaded}, and the check {expected}"
        if library.module:
            findings, _ = judge_links(library.distribution, loader)
            if any(each.severity == "error" for each in findings) == answer.startswith("ok"):
                yield f"{library.distribution}: dlopen says {answer!r}, and the check {findings}"
