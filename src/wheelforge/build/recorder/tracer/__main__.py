"""Usage: python -m tracer SETTINGS COMMAND...   SETTINGS are the arguments of `Log`, as JSON."""

import json
import os
import resource
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from . import ptrace
from .calls import seccomp_filter
from .log import Log
from .observer import SyscallObserver

_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


def main(settings: str, *command: str) -> NoReturn:
    """Run the command under the tracer, and exit with its code."""
    log = Log(**json.loads(settings))
    permission, grant = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(grant)
        _become(command, log, is_traced=bool(os.read(permission, 1)))
    # The command gets these too, as a member of the process group, and needs the tracer to clear up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # One file is open for each live process and thread.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        ptrace.seize(child)
        os.write(grant, b"1")
    except OSError as error:
        log.add("unknown", f"ptrace is not allowed here ({error.strerror}), so no read was recorded")
    os.close(grant)
    code = os.waitstatus_to_exitcode(_follow(child, log))
    sys.exit(code if code >= 0 else 128 - code)


def _become(command: Sequence[str], log: Log, is_traced: bool) -> NoReturn:
    """Replace this process by the command, with the variables and signals that the tracer was given."""
    variables = Path("/proc/self/environ").read_bytes().split(b"\0")
    env = {name: value for name, _, value in (each.partition(b"=") for each in variables) if name}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        if is_traced:
            ptrace.install_filter(seccomp_filter(ptrace.MACHINE))
    except OSError as error:
        log.add("unknown", f"seccomp is not allowed here ({error.strerror}), so no read was recorded")
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def _follow(child: int, log: Log) -> int:
    """Serve each stop of the child and its descendants. Return its wait status."""
    observer = SyscallObserver(log)
    while True:
        pid, status = os.waitpid(-1, ptrace.WAIT_FOR_THREADS)
        if not os.WIFSTOPPED(status):
            if pid == child:
                return status
            observer.forget(pid)
            continue
        event = status >> 16
        try:
            if event == ptrace.EVENT_SECCOMP:
                observer.before_call(pid)
            elif event == ptrace.EVENT_EXEC:
                observer.after_exec(pid)
        except (ProcessLookupError, FileNotFoundError):
            pass  # It was killed before it could make the call.
        except (OSError, OverflowError) as error:
            log.add("unknown", f"a process of the build could not be observed ({error})")
        if event == ptrace.EVENT_STOP and os.WSTOPSIG(status) in _STOP_SIGNALS:
            ptrace.listen(pid)
        else:
            ptrace.resume(pid, 0 if event else os.WSTOPSIG(status))


main(*sys.argv[1:])
