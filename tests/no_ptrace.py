"""Runs its arguments where the kernel refuses ptrace, as some containers and clusters do."""

import errno
import os
import struct
import sys

from wheelforge.build.tracer import ptrace

NUMBER = {"x86_64": 101, "aarch64": 117}[ptrace.MACHINE]
# Load the call's number; if it is ptrace, fail with EPERM; else allow.
PROGRAM = [
    (0x20, 0, 0, 0),
    (0x15, 0, 1, NUMBER),
    (0x06, 0, 0, 0x50000 | errno.EPERM),
    (0x06, 0, 0, 0x7FFF0000),
]

if __name__ == "__main__":
    ptrace.install_filter(b"".join(struct.pack("HBBI", *instruction) for instruction in PROGRAM))
    os.execv(sys.argv[1], sys.argv[1:])
