"""Workers answer calls, and neither their death nor their parent's goes unnoticed."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from wheelforge.support.errors import UnavailableError
from wheelforge.support.workers import Workers

pytestmark = pytest.mark.integration

# It has no `__main__` guard, and starts its workers from a thread.
SCRIPT = """
import os, sys, threading
from wheelforge.support.workers import Workers

with Workers(2) as workers:
    thread = threading.Thread(target=lambda: print(workers.submit(os.getpid).result(), flush=True))
    thread.start()
    thread.join()
    if sys.argv[1] == "busy":
        workers.submit(exec, "import os, time; os.kill(os.getppid(), 2); time.sleep(600)").result()
    os.kill(os.getpid(), 9)
"""


def test_a_call_runs_in_another_process_and_its_error_arrives():
    with Workers(1) as workers:
        worker = workers.submit(os.getpid).result()
        with pytest.raises(ValueError, match="invalid literal"):
            workers.submit(int, "x").result()
        assert workers.submit(print, "noise").result() is None
        assert workers.submit(os.getpid).result() == worker != os.getpid()
    assert not psutil.pid_exists(worker)


def test_a_worker_that_dies_is_an_error():
    with Workers(1) as workers, pytest.raises(UnavailableError, match="ended with status 9"):
        workers.submit(os._exit, 9).result()


@pytest.mark.parametrize("executable", ["", "/no/such/python", "/usr/bin/blender"])
def test_without_a_python_to_start_the_work_is_done_here(monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    with Workers(2) as workers:
        assert workers.submit(os.getpid).result() == os.getpid()


@pytest.mark.parametrize(("state", "ending"), [("busy", signal.SIGINT), ("idle", signal.SIGKILL)])
def test_no_worker_outlives_a_script_that_is_interrupted_or_killed(tmp_path, state, ending):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py", state], capture_output=True, timeout=120)
    assert done.returncode == -ending, done.stderr
    for _ in range(1200):
        if not is_running(int(done.stdout)):
            break
        time.sleep(0.05)
    assert not is_running(int(done.stdout))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
