"""The Python side of ``callbacks.c``."""

import ctypes
import mmap
from collections.abc import Iterator, Sequence
from ctypes import byref, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from types import CodeType

from perfnb.collect.syscalls import frames

_MAX_CALLS = 1 << 24  # more than the buffers can hold records of
_PAIR_BYTES = 8


class Callbacks:
    def __init__(self, library: ctypes.CDLL) -> None:
        self.buffer_requested = library.perfnb_buffer_requested
        self.buffer_completed = library.perfnb_buffer_completed
        self.api_called = library.perfnb_api_called
        self.log_lines = library.perfnb_log_lines
        self.finalize_at_exit = library.perfnb_finalize_at_exit
        self._take_losses = library.perfnb_take_losses
        self._take, self._free = library.perfnb_take_buffer, library.perfnb_free_buffer
        self._take.restype = c_void_p

    def full_buffers(self) -> Iterator[tuple[int, int]]:
        """The address and filled size of each buffer that CUPTI has returned. Each is freed in turn."""
        filled = c_size_t()
        while address := self._take(byref(filled)):
            try:
                yield address, filled.value
            finally:
                self._free(c_void_p(address))

    def losses(self) -> tuple[int, int]:
        """The buffers left unread since the last call: ours past the limit, and other profilers'."""
        past_limit, of_others = c_size_t(), c_size_t()
        self._take_losses(byref(past_limit), byref(of_others))
        return past_limit.value, of_others.value

    def discard_buffers(self) -> None:
        for _ in self.full_buffers():
            pass
        self.losses()


@cache
def load_callbacks() -> Callbacks | str:
    try:
        return Callbacks(ctypes.CDLL(str(Path(__file__).with_name("libcallbacks.so"))))
    except (OSError, AttributeError):
        return (
            "perfnb was installed without its CUPTI callbacks; on Linux, install a C compiler "
            "and reinstall perfnb with pip's --no-cache-dir"
        )


class _Log(ctypes.Structure):
    _fields_ = (
        ("thread_state", c_void_p),
        *((offset, c_int64) for offset in ("cframe", "current_frame", "previous", "instruction")),
        ("spans", c_void_p),
        ("span_count", c_size_t),
        ("pairs", c_void_p),
        ("pair_count", c_size_t),
        ("max_pairs", c_size_t),
    )


class LineLog:
    """The cell's line for each CUDA call, whichever library makes it, read from the caller's frames."""

    def __init__(self, callbacks: Callbacks, cell: Sequence[CodeType]) -> None:
        self._callbacks = callbacks
        self._cell = cell  # held, since the spans are addresses of its bytecode
        self._log: _Log | None = None

    def start(self) -> bool:
        layout = frames.find_layout() if self._cell else None
        if layout is None:
            return False
        spans = sorted(set(frames.line_spans(self._cell)))
        self._spans = (c_uint64 * (3 * len(spans)))(*(word for span in spans for word in span))
        # Pages cost nothing until they are written.
        self._pairs = mmap.mmap(-1, _MAX_CALLS * _PAIR_BYTES, flags=mmap.MAP_PRIVATE)
        self._log = _Log(
            thread_state=ctypes.cast(ctypes.pythonapi.PyGILState_GetThisThreadState, c_void_p),
            cframe=-1 if layout["cframe"] is None else layout["cframe"],
            current_frame=layout["current_frame"],
            previous=layout["previous"],
            instruction=layout["instruction"],
            spans=ctypes.addressof(self._spans),
            span_count=len(spans),
            pairs=ctypes.addressof(ctypes.c_char.from_buffer(self._pairs)),
            max_pairs=_MAX_CALLS,
        )
        _in_use.add(self)
        self._callbacks.log_lines(byref(self._log))
        return True

    def stop(self) -> dict[int, int]:
        """Stop logging, and return the lines by correlation id."""
        log, self._log = self._log, None
        if log is None:
            return {}
        self._callbacks.log_lines(None)
        _in_use.discard(self)
        with self._pairs:
            words = memoryview(self._pairs[: log.pair_count * _PAIR_BYTES]).cast("I")
        return dict(zip(words[::2], words[1::2], strict=True))


_in_use: set[LineLog] = set()
"""Objects that the C code points into, kept alive even if a collector is never stopped."""
