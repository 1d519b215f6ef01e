"""Reading the variables of a frame that is running on another thread, without disturbing it."""

import sys
from itertools import compress
from types import FrameType

_READS_LOCALS = frozenset({"locals", "vars", "dir", "exec", "eval", "f_locals"})
_OPTIMIZED = 1
_UNSHARED = 4
"""The references to a frame's snapshot while it is counted below, if nothing else holds it."""


def local_variables(frame: FrameType) -> dict[str, object]:
    """A function's or a comprehension's. Empty for other code, and where reading them could be noticed."""
    code = frame.f_code
    if sys.version_info >= (3, 13):
        view = frame.f_locals
        return dict(view) if type(view).__name__ == "FrameLocalsProxy" else {}
    if not code.co_flags & _OPTIMIZED:
        return {}
    if frame.f_trace is not None or not _READS_LOCALS.isdisjoint(code.co_names):
        return {}
    # The frame keeps this snapshot, which would keep what the function deletes alive. It is counted and
    # cleared in one call into C, so that no other thread can take it in between.
    held = [frame.f_locals]
    found = held[0].copy()
    any(map(dict.clear, compress(held, map(_UNSHARED.__eq__, map(sys.getrefcount, held)))))
    return found
