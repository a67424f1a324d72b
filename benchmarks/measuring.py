"""The time and memory that one command takes."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from wheelforge.support.folders import cache_folder

# An installed package has its bytecode at hand, whatever this shell says about writing it.
_ENV = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(cache_folder() / "bytecode")}


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    megabytes: float

    def __add__(self, other):
        return Cost(self.seconds + other.seconds, self.cpu + other.cpu, max(self.megabytes, other.megabytes))


def run(command, stdout=subprocess.DEVNULL, cache=None):
    """The cost and the exit code. CPU time is that of all its processes, and the peak that of the largest."""
    env = {**_ENV, "WHEELFORGE_CACHE": cache} if cache else _ENV
    start = time.perf_counter()
    child = subprocess.Popen(command, env=env, stdout=stdout, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu, usage.ru_maxrss * 1024 / 1e6), child.returncode


def check(*wheels, options=()):
    """The cost of checking these wheels with an empty cache."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryDirectory() as cache:
        cost, code = run([sys.executable, "-m", "wheelforge", "check", *wheels, *options], output, cache)
        output.seek(0)
        report = output.read().decode()
    # Some published wheels fail the check. A crash exits 1 too, but reports nothing.
    if code not in (0, 1) or not all(wheel.name in report for wheel in wheels):
        sys.exit(f"the check ended with {code} and without a report on every wheel")
    return cost
