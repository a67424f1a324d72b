"""The system calls that name a file or an address, and the seccomp filter that stops a process at them."""

import errno
import struct
from typing import NamedTuple


class Operand(NamedTuple):
    """A path that a call uses. The numbers are positions among the call's arguments."""

    use: str
    """`look`, `read`, `list`, `write` or `run`; for `open` and `open-how`, the next argument tells."""
    path: int | None
    folder: int | None = None
    """The descriptor that a relative path starts from."""
    follows_link: bool = True


class Syscall(NamedTuple):
    """A system call: its number on each CPU, and where its arguments name a path or an address."""

    x86_64: int
    aarch64: int | None
    operands: tuple[Operand, ...] = ()
    address: int | None = None
    """The position of a socket's address, which its length follows."""


def _one(use: str, path: int | None = 0, folder: int | None = None) -> tuple[Operand, ...]:
    """Return the operand of a call that uses one path, and follows a link there."""
    return (Operand(use, path, folder),)


def _entry(uses: str, path: int = 0, folder: int | None = None) -> tuple[Operand, ...]:
    """Return the operands of a call that acts on a folder's entry, and not on what a link there leads to."""
    return tuple(Operand(use, path, folder, follows_link=False) for use in uses.split())


CALLS = {
    "open": Syscall(2, None, _one("open")),
    "openat": Syscall(257, 56, _one("open", 1, 0)),
    "openat2": Syscall(437, 437, _one("open-how", 1, 0)),
    "creat": Syscall(85, None, _one("write")),
    "execve": Syscall(59, 221, _one("run")),
    "execveat": Syscall(322, 281, _one("run", 1, 0)),
    "getdents": Syscall(78, None, _one("list", None, 0)),
    "getdents64": Syscall(217, 61, _one("list", None, 0)),
    "stat": Syscall(4, None, _one("look")),
    "lstat": Syscall(6, None, _entry("look")),
    "newfstatat": Syscall(262, 79, _one("look", 1, 0)),
    "statx": Syscall(332, 291, _one("look", 1, 0)),
    "statfs": Syscall(137, 43, _one("look")),
    "access": Syscall(21, None, _one("look")),
    "faccessat": Syscall(269, 48, _one("look", 1, 0)),
    "faccessat2": Syscall(439, 439, _one("look", 1, 0)),
    "readlink": Syscall(89, None, _entry("look")),
    "readlinkat": Syscall(267, 78, _entry("look", 1, 0)),
    "chdir": Syscall(80, 49, _one("look")),
    "getxattr": Syscall(191, 8, _one("look")),
    "lgetxattr": Syscall(192, 9, _entry("look")),
    "listxattr": Syscall(194, 11, _one("look")),
    "llistxattr": Syscall(195, 12, _entry("look")),
    "link": Syscall(86, None, _one("read") + _entry("write") + _entry("look write", 1)),
    "linkat": Syscall(265, 37, _one("read", 1, 0) + _entry("write", 1, 0) + _entry("look write", 3, 2)),
    "rename": Syscall(82, None, _entry("read write") + _entry("write", 1)),
    "renameat": Syscall(264, 38, _entry("read write", 1, 0) + _entry("write", 3, 2)),
    "renameat2": Syscall(316, 276, _entry("read write", 1, 0) + _entry("look write", 3, 2)),
    "symlink": Syscall(88, None, _entry("look write", 1)),
    "symlinkat": Syscall(266, 36, _entry("look write", 2, 1)),
    "mkdir": Syscall(83, None, _entry("look write")),
    "mkdirat": Syscall(258, 34, _entry("look write", 1, 0)),
    "mknod": Syscall(133, None, _entry("look write")),
    "mknodat": Syscall(259, 33, _entry("look write", 1, 0)),
    "rmdir": Syscall(84, None, _entry("look write")),
    "unlink": Syscall(87, None, _entry("look write")),
    "unlinkat": Syscall(263, 35, _entry("look write", 1, 0)),
    "truncate": Syscall(76, 45, _one("write")),
    "chmod": Syscall(90, None, _one("write")),
    "fchmodat": Syscall(268, 53, _one("write", 1, 0)),
    "fchmodat2": Syscall(452, 452, _one("write", 1, 0)),
    "utimensat": Syscall(280, 88, _one("write", 1, 0)),
    "connect": Syscall(42, 203, address=1),
    "sendto": Syscall(44, 206, address=4),
    # After these, a path no longer means to the process what it means here.
    "chroot": Syscall(161, 51),
    "pivot_root": Syscall(155, 41),
    "mount": Syscall(165, 40),
    "move_mount": Syscall(429, 429),
    "setns": Syscall(308, 268),
    "open_by_handle_at": Syscall(304, 265),
}

FOREIGN = 0xFFFF
"""What the filter reports for a call in another instruction set, whose numbers mean other things."""

_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_IO_URING_SETUP = 425
_NEWEST_KNOWN = 462
_AT_EMPTY_PATH = 0x1000

_LOAD, _IF_EQUAL, _IF_GREATER, _RETURN = 0x20, 0x15, 0x25, 0x06
_NUMBER, _ARCH, _FOURTH_ARGUMENT = 0, 4, 40  # Offsets in `struct seccomp_data`.
_ALLOW, _TRACE, _FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000


def seccomp_filter(machine: str) -> bytes:
    """Return the BPF program. It stops a process at each of `CALLS`, and reports the call's index there.

    io_uring, which opens files without a call, and calls newer than this table fail as on an older kernel.
    """
    program = [
        (_LOAD, 0, 0, _ARCH),
        (_IF_EQUAL, 1, 0, _AUDIT_ARCH[machine]),
        (_RETURN, 0, 0, _TRACE | FOREIGN),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_EQUAL, 1, 0, _IO_URING_SETUP),
        (_IF_GREATER, 0, 1, _NEWEST_KNOWN),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
    ]
    for index, (name, call) in enumerate(CALLS.items()):
        number = getattr(call, machine)
        if number is None:
            continue
        action = [(_RETURN, 0, 0, _TRACE | index)]
        if name == "newfstatat":
            # This is how glibc spells fstat, of a file whose opening was seen.
            is_fstat = [(_LOAD, 0, 0, _FOURTH_ARGUMENT), (_IF_EQUAL, 0, 1, _AT_EMPTY_PATH)]
            action = [*is_fstat, (_RETURN, 0, 0, _ALLOW), *action]
        program += [(_IF_EQUAL, 0, len(action), number), *action]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
