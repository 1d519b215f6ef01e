"""Reading the variables of a frame that is running on another thread, without disturbing it.

Before Python 3.13, ``f_locals`` leaves a snapshot on the frame. That keeps deleted objects alive, and if it
is emptied, a trace or profile function writes the gaps back into the frame. So the slots are read directly.
"""

import ctypes
import sys
from contextlib import suppress
from inspect import CO_OPTIMIZED
from types import CellType, FrameType

FRAME_OFFSET = object.__basicsize__ + 8
"""Where a frame object points to the interpreter's frame."""
_FIRST_SLOT = 9  # the word at which that frame's slots begin, in Python 3.11 and 3.12
_HAS_SNAPSHOTS = sys.version_info < (3, 13) and sys.implementation.name == "cpython" and sys.maxsize > 2**32


def local_variables(frame: FrameType) -> dict[str, object]:
    """The local variables of a function or comprehension. Empty for other code."""
    code = frame.f_code
    if not _HAS_SNAPSHOTS:
        view = frame.f_locals
        return dict(view) if code.co_flags & CO_OPTIMIZED or type(view).__name__ == "FrameLocalsProxy" else {}
    # The pointer's storage is the frame object's own field, so one index follows it and takes the reference.
    slots = ctypes.POINTER(ctypes.py_object).from_address(id(frame) + FRAME_OFFSET)
    names = (*dict.fromkeys((*code.co_varnames, *code.co_cellvars)), *code.co_freevars)
    found = {}
    for index, name in enumerate(names, _FIRST_SLOT):
        with suppress(ValueError):  # it is unbound
            value = slots[index]
            is_shared = name in code.co_cellvars or name in code.co_freevars
            found[name] = value.cell_contents if is_shared and type(value) is CellType else value
    return found
