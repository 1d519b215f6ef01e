"""Running a cell plainly, where the kernel is so near its limit on memory that perfnb itself has no room.

This imports next to nothing, for that reason.
"""

import io
import os
import re
import sys
import tokenize
from contextlib import suppress
from typing import Any

from perfnb.collect.headroom import address_room

_TO_LOAD_BYTES, _TO_RUN_BYTES = 64 * 2**20, 6 * 2**20
"""The free memory needed to load perfnb, and to run a check. Loading uses about a quarter of the first."""
_MARKER = re.compile(r"#+\s*variant\s*:", re.IGNORECASE)
_NOTICE = (
    "perfnb: the cell ran unchecked, because the kernel is almost at its memory limit. Free some "
    "memory and run it again."
)


def has_room_to_check() -> bool:
    is_loaded = "perfnb.ipython.perfcheck" in sys.modules
    return address_room() >= (_TO_RUN_BYTES if is_loaded else _TO_LOAD_BYTES)


def plain_cell(shell: Any, flags: str, body: str) -> str:
    """Rewrite a cell to its set-up, its last variant and a notice. If it makes a claim, it then fails."""
    python = shell.input_transformer_manager.transform_cell(body)
    lines, markers = python.splitlines(keepends=True), []
    with suppress(tokenize.TokenError, SyntaxError):  # running it will say so
        for token in tokenize.generate_tokens(io.StringIO(python).readline):
            if token.type == tokenize.COMMENT and _MARKER.match(token.string):
                markers.append(token.start[0] - 1)
    if markers:
        lines[markers[0] : markers[-1]] = "\n" * (markers[-1] - markers[0])
    notice = _NOTICE + " No report was exported." * ("--export" in flags)
    if "--budget" in flags or "--expect" in flags or "PERFNB_GATE" in os.environ:
        return f"\n{''.join(lines)}\nraise MemoryError({notice!r})\n"
    return f"__import__('sys').stderr.write({notice!r} + '\\n')\n{''.join(lines)}"
