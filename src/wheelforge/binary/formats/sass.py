"""Telling a kernel that does nothing from a real one, by the opcodes of its machine code."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

MAX_STUB = 1024
"""Bytes. Stubs that format a message reach half of this."""


@dataclass(frozen=True)
class _Encoding:
    """The opcodes of one family of GPUs, by what they do."""

    opcodes: Callable[[tuple[int, ...]], set[int]]
    """From the code as 64-bit words."""
    idle: frozenset[int]
    """Stack set-up, no-op, branch, exit and trap."""
    trap: int
    calls: frozenset[int]
    memory: frozenset[int]
    """Whatever reads or writes more than constants and the thread's own stack."""


# Instructions have 128 bits. The low 9 name the operation, and the next 3 the form of its operands.
_VOLTA = _Encoding(
    opcodes=lambda words: {word & 0x1FF for word in words[::2]},
    idle=frozenset({0x002, 0x024, 0x182, 0x189, 0x118, 0x147, 0x14D, 0x15C}),
    trap=0x15C,
    calls=frozenset({0x143}),
    memory=frozenset(range(0x160, 0x1C0)) - {0x182, 0x183, 0x187, 0x189, 0x1AC},
)
# On Orin each kernel starts by clearing the convergence barriers: a comparison, a flag and moves.
_ORIN = replace(_VOLTA, idle=_VOLTA.idle | {0x00C, 0x082, 0x155, 0x156})
_ORIN_SM = 87
# Instructions have 64 bits and lead with the opcode. Every fourth word is for the scheduler.
_MAXWELL = _Encoding(
    opcodes=lambda words: {word >> 52 for index, word in enumerate(words) if index % 4},
    idle=frozenset({0x4C9, 0x50B, 0xE24, 0xE30, 0xE3A}),
    trap=0xE3A,
    calls=frozenset({0xE20, 0xE22}),
    memory=frozenset([*range(0x800, 0xE00), *range(0xEA0, 0xEF0)]),
)
# Every eighth word is for the scheduler. Only the idle opcodes are known, so all others count as work.
_KEPLER_IDLE = frozenset({0x64C, 0xE4C, 0x858, 0x120, 0x180, 0x000})
_KEPLER = _Encoding(
    opcodes=lambda words: {word >> 52 for index, word in enumerate(words) if index % 8},
    idle=_KEPLER_IDLE,
    trap=0x000,
    calls=frozenset(),
    memory=frozenset(range(0x1000)) - _KEPLER_IDLE,
)


def classify(code: bytes, sm: int) -> Literal["hollow", "calling"] | None:
    """Tell what kind of stub a kernel's code is. None for code that does work.

    `hollow` code is empty or only traps. `calling` code touches no memory but calls a function, as printf and
    assert do.
    """
    if sm == _ORIN_SM:
        encoding = _ORIN
    elif sm >= 70:
        encoding = _VOLTA
    elif sm >= 50:
        encoding = _MAXWELL
    else:
        encoding = _KEPLER
    opcodes = encoding.opcodes(struct.unpack_from(f"<{len(code) // 8}Q", code))
    if not opcodes.isdisjoint(encoding.memory):
        return None
    if not opcodes.isdisjoint(encoding.calls):
        return "calling"
    return "hollow" if encoding.trap in opcodes or opcodes <= encoding.idle else None
