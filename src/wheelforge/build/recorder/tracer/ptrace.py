"""The few requests of ptrace(2) and seccomp(2) that the tracer makes."""

import ctypes
import operator
import os
import struct

EVENT_EXEC = 4
EVENT_SECCOMP = 7
EVENT_STOP = 128
WAIT_FOR_THREADS = 0x40000000

_CONT, _GETEVENTMSG, _GETREGSET, _SEIZE, _LISTEN = 7, 0x4201, 0x4204, 0x4206, 0x4208
# Follow fork, vfork, clone and exec; stop where the filter says so; kill all if the tracer ends.
_OPTIONS = 0x02 | 0x04 | 0x08 | 0x10 | 0x80 | 0x100000
_GENERAL_REGISTERS = 1
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
# Without this flag, Linux before 5.16 slows a filtered process down with a guard against Spectre.
_KEEP_SPECULATION = 4

MACHINE = os.uname().machine
_ARGUMENT_REGISTERS = {"x86_64": (14, 13, 12, 7, 9, 8), "aarch64": (0, 1, 2, 3, 4, 5)}

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = _libc.syscall.argtypes = [ctypes.c_long] * 4
_libc.prctl.argtypes = [ctypes.c_long] * 5
_message = ctypes.c_ulong()
_registers = (ctypes.c_long * 34)()
_register_vector = (ctypes.c_long * 2)(ctypes.addressof(_registers), ctypes.sizeof(_registers))
_arguments_in = operator.itemgetter(*_ARGUMENT_REGISTERS[MACHINE])


def seize(pid: int) -> None:
    """Trace a process and all that it starts."""
    _check(_libc.ptrace(_SEIZE, pid, 0, _OPTIONS))


def resume(pid: int, signal: int = 0) -> None:
    """Let a stopped process go on. It may have been killed meanwhile, which is no error."""
    _libc.ptrace(_CONT, pid, 0, signal)


def listen(pid: int) -> None:
    """Leave a process stopped until it gets SIGCONT."""
    _libc.ptrace(_LISTEN, pid, 0, 0)


def stopped_call(pid: int) -> tuple[int, tuple[int, ...]]:
    """Return what the filter reported of the call that a process is about to make, and its arguments."""
    _check(_libc.ptrace(_GETEVENTMSG, pid, 0, ctypes.addressof(_message)))
    _check(_libc.ptrace(_GETREGSET, pid, _GENERAL_REGISTERS, ctypes.addressof(_register_vector)))
    return _message.value, _arguments_in(_registers)


def install_filter(program: bytes) -> None:
    """Apply a BPF program to the calls of this process and its descendants."""
    instructions = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(instructions)))
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _check(_libc.syscall(_SECCOMP[MACHINE], _SET_MODE_FILTER, _KEEP_SPECULATION, ctypes.addressof(header)))


def _check(result: int) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
