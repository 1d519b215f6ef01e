"""Writing seccomp filters. A program is a list of rules, of which the first that matches decides."""

import struct
from collections.abc import Iterable, Iterator

from perfnb.forking import libc

ALLOW, KILL, TRAP, ERRNO = 0x7FFF0000, 0x80000000, 0x00030000, 0x00050000
NUMBER, ARCHITECTURE, ALL_BITS = 0, 4, 0xFFFFFFFF
STEP_BYTES = 8

_LOAD, _AND, _JUMP, _IF_EQUAL, _IF_ABOVE, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x05, 0x15, 0x25, 0x35, 0x06


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value & ALL_BITS)


def argument(index: int, *, high_half: bool = False) -> int:
    """The field that holds 32 bits of a call's argument."""
    return 16 + 8 * index + 4 * high_half


def decide(action: int) -> bytes:
    return _step(_RETURN, action)


def when(field: int, values: Iterable[int], then: bytes, mask: int = ALL_BITS) -> bytes:
    """Follow the rules in ``then`` if the field, under ``mask``, has one of the values."""
    tests = _step(_JUMP, len(then) // STEP_BYTES)
    for low, high in _spans(values):
        if len(tests) < 255 * STEP_BYTES:
            hit = _step(_IF_ABOVE, high, 0, len(tests) // STEP_BYTES)
        else:  # too far for a conditional jump
            hit = _step(_IF_ABOVE, high, 1, 0) + _step(_JUMP, len(tests) // STEP_BYTES)
        if low == high and len(hit) == STEP_BYTES:
            tests = _step(_IF_EQUAL, low, len(tests) // STEP_BYTES, 0) + tests
        else:
            tests = _step(_IF_AT_LEAST, low, 0, len(hit) // STEP_BYTES) + hit + tests
    return _step(_LOAD, field) + (_step(_AND, mask) if mask != ALL_BITS else b"") + tests + then


def on_calls(names: str, *then: bytes) -> bytes:
    """Like ``when``, for system calls by name. An architecture may lack some of them."""
    numbers = libc.syscall_numbers()
    return when(NUMBER, [numbers[name] for name in names.split() if name in numbers], b"".join(then))


def _spans(values: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The first and last of each run of consecutive values, from the highest run down."""
    ordered = sorted({value & ALL_BITS for value in values})
    while ordered:
        low = high = ordered.pop()
        while ordered and ordered[-1] == low - 1:
            low = ordered.pop()
        yield low, high
