"""Attributing a tick's time without the peeker, from how late it is and where the GIL was released."""

from __future__ import annotations

import dis
import sys
from types import CodeType, FrameType

from perfnb.collect.lines.instructions import CALLS
from perfnb.collect.lines.places import Places, Position, line_at, position_of
from perfnb.collect.lines.tally import Spent

_OPERATORS = frozenset(
    number
    for name, number in dis.opmap.items()
    if name.startswith(("BINARY_", "COMPARE_", "CONTAINS_", "DELETE_", "STORE_SUBSCR", "LIST_EXTEND"))
)
_RESUME = dis.opmap["RESUME"]
_HELD = 3
"""If this many switch intervals of work came between two ticks, compiled code was holding the GIL."""


def guessed(elapsed: float, used: float, interval: float) -> Spent:
    """Split a tick's time into Python, compiled code and waiting. ``used`` is CPU time.

    Python code gives up the GIL one switch interval after it is asked to.
    """
    ran = min(used, elapsed)
    is_python = elapsed - interval >= sys.getswitchinterval() and not was_held(ran)
    return Spent(python=ran * is_python, native=ran * (not is_python), waiting=elapsed - ran)


def was_held(used: float) -> bool:
    return used > _HELD * sys.getswitchinterval()


def holder(places: Places, top: FrameType) -> Position | None:
    """Find the line that held the GIL for long. A call releases it on returning, but an operator does not."""
    frame, offset = top, top.f_lasti
    operation = frame.f_code.co_code[offset]
    if operation in CALLS or not operation:  # 0 is an inline cache, such as follows a call
        return places.of_frame(top)
    if operation == _RESUME and frame.f_back:  # it has only just been called
        frame = frame.f_back
        offset = _start_of_call(frame.f_code, frame.f_lasti)
    stack = list(places.stack(frame))
    if not any(known.is_users for known, _ in stack) and operation == _RESUME:  # the run has ended
        stack = [(known, 0) for known in places.checked[-1:]]
        offset = sys.maxsize
    if stack and (known := stack[0][0]).is_users:
        stack[0] = known, line_at(known.code, _last_long_instruction(known.code, offset))
    return position_of(stack)


def _start_of_call(code: CodeType, offset: int) -> int:
    bytecode = code.co_code
    while offset and (bytecode[offset - 2] in CALLS or bytecode[offset - 2] == 0):  # 0 is an inline cache
        offset -= 2
    return offset


def _last_long_instruction(code: CodeType, before: int) -> int:
    bytecode = code.co_code
    offsets = reversed(range(0, min(before, len(bytecode)), 2))
    return next((each for each in offsets if bytecode[each] in CALLS | _OPERATORS), before)
