"""Wrappers on the calls of a library that copy or wait. They know the source line and the buffer."""

import functools
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from perfnb.state.buffers import Copy, CudaCall
from perfnb.state.patching import Method, shadow

MAX_CALLS = 1_000_000


class HookedCall(NamedTuple):
    name: str
    threads: tuple[int, int]
    """The calling thread under both of the ids that CUPTI may use for it."""
    start: int
    end: int
    line: int | None
    copy: Copy | None
    """What was copied, or ``None`` for a wait."""


class CallHooks:
    def __init__(self, line_of: Callable[[], int | None], clock: Callable[[], int]) -> None:
        self.calls: list[HookedCall] = []
        """In the order in which they returned. One that raised is left out."""
        self.overflowed = False
        self._line_of, self._clock = line_of, clock
        self._live = False

    def install(self, calls: Iterable[CudaCall], undo: ExitStack) -> None:
        """Wrap these calls until ``undo`` closes."""
        self._live = True
        undo.callback(setattr, self, "_live", False)  # the cell may have kept a wrapper: `get = a.get`
        for call in calls:
            shadow(undo, call.owner, call.attribute, self._wrapper(call.name, call.describe))

    def _wrapper(self, name: str, describe: Callable[..., Copy | None] | None) -> Callable[[Method], Method]:
        def wrap(method: Method) -> Method:
            @functools.wraps(method)
            def hooked(*args: Any, **kwargs: Any) -> Any:
                if not self._live:
                    return method(*args, **kwargs)
                start = self._clock()
                result = method(*args, **kwargs)
                end = self._clock()
                with suppress(Exception):  # the cell must not fail over our bookkeeping
                    copy = describe(result, *args, **kwargs) if describe else None
                    if copy or not describe:
                        self._add(HookedCall(name, thread_ids(), start, end, self._line_of(), copy))
                return result

            return hooked

        return wrap

    def _add(self, call: HookedCall) -> None:
        if len(self.calls) < MAX_CALLS:
            self.calls.append(call)
        else:
            self.overflowed = True


def thread_ids() -> tuple[int, int]:
    """This thread's ids in CUPTI: 32 bits of ``pthread_self``, or Linux's id if a profiler chose it."""
    thread = threading.current_thread()  # its native id is cached; get_native_id() is a system call
    return threading.get_ident() & 0xFFFF_FFFF, thread.native_id or 0
