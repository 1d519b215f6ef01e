"""Keeping ``except:`` clauses from swallowing the guard's stop.

A clause that swallowed it would run a fallback that the plain cell never runs, or retry for ever.
``finally``, ``with`` and clauses that raise again run as usual.
"""

import dis
import sys
import weakref
from collections.abc import Callable, Container
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from perfnb.sandbox.interrupts import uninterruptible


class Unwinding:
    """Follows a stop as it unwinds the stack, with a trace function. ``resume`` is called at every event."""

    def __init__(self, error: type[BaseException], resume: Callable[[], None], undo: ExitStack) -> None:
        self._error, self._resume = error, resume
        self._hooks: dict[FrameType, object] = {}
        undo.callback(sys.settrace, sys.gettrace())
        undo.callback(self._hooks.clear)

    def follow(self, frame: FrameType, *, is_users: bool) -> None:
        """Call it for each frame that the stop is about to pass."""
        hook = partial(self._on_event, _swallowing_clauses(frame.f_code) if is_users else ())
        # Python drops a trace function that raises. Nothing else refers to this one, so it is then replaced.
        self._hooks[frame] = weakref.ref(hook, lambda _: self.follow(frame, is_users=is_users))
        frame.f_trace = hook
        sys.settrace(self._on_call)

    @uninterruptible
    def _on_call(self, *_: object) -> None:
        self._resume()

    @uninterruptible
    def _on_event(self, clauses: Container[int], frame: FrameType, event: str, _: object) -> None:
        self._resume()
        # The start of a clause is inside every `with` block that its `try` is in.
        if event == "line" and frame.f_lasti in clauses and isinstance(error := sys.exception(), self._error):
            raise error


@lru_cache(maxsize=256)
def _swallowing_clauses(code: CodeType) -> frozenset[int]:
    """The offsets at which a ``try`` begins to look through ``except`` clauses, none of which raises."""
    bytecode: Any = dis.Bytecode(code)
    instructions, found = list(bytecode), set()
    for push, first in pairwise(instructions):
        if push.opname != "PUSH_EXC_INFO":
            continue
        for entry in bytecode.exception_entries:
            if entry.start <= first.offset < entry.end:
                head = {each.opname for each in instructions if first.offset <= each.offset < entry.end}
                whole = {each.opname for each in instructions if first.offset <= each.offset < entry.target}
                if (first.opname == "POP_TOP" or "CHECK_EXC_MATCH" in head) and "RAISE_VARARGS" not in whole:
                    found.add(first.offset)
    return frozenset(found)
