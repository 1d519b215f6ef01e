"""Finding a JSON object in the midst of a program's output, which may hold braces and JSON of its own."""

import re

from perfnb.interop.captured_text import line_at
from perfnb.model.errors import FormatError

MAX_DEPTH = 64

_TO_BRACKET = re.compile(r'(?:[^"{}\[\]]++|"(?:[^"\\\n]++|\\.)*+")*+([{}\[\]])?')
# In reversed JSON, a quote within a string is the one that a backslash follows.
_BACK_TO_BRACE = re.compile(r'(?:[^"{}]++|"(?:[^"\n]++|"(?=\\))*+")*+([{}])')


def object_around(text: str, key: int) -> tuple[int, int]:
    """Find the start and end of the JSON object that has a key at the offset ``key``."""
    start = _start(text, key)
    return start, _end(text, start)


def _start(text: str, key: int) -> int:
    before, position, depth = text[:key][::-1], 0, 1
    while depth:
        match = _BACK_TO_BRACE.match(before, position)
        if not match:
            raise FormatError(
                f"the trace is truncated: the start of the JSON at {line_at(text, key)} is missing"
            )
        position = match.end()
        depth += 1 if match[1] == "}" else -1
    return key - position


def _end(text: str, start: int) -> int:
    depth = position = 0
    for match in _TO_BRACKET.finditer(text, start):
        position = match.end()
        if not match[1]:
            break
        depth += 1 if match[1] in "{[" else -1
        if depth == 0:
            return position
        if depth > MAX_DEPTH:
            raise FormatError(
                f"the JSON nests deeper than the limit of {MAX_DEPTH} levels at {line_at(text, position)}"
            )
    # The scan stopped at the end of the text, or at a string that its line does not close.
    line_end = text.find("\n", position)
    if line_end >= 0 and text.find("}", line_end) >= 0:
        raise FormatError(f"the trace is damaged: a string is left open at {line_at(text, position)}")
    last = min(position, len(text.rstrip()))
    raise FormatError(f"the trace is truncated: its JSON is cut short at {line_at(text, last)}")
