"""Error messages for a file that is not a syscall trace, saying what it holds instead."""

import re

from perfnb.formats.evidence import parse_json
from perfnb.interop.captured_text import quoted
from perfnb.model.errors import FormatError
from perfnb.model.units import counted

_READABLE = (
    "perfnb reads its own evidence, renacer-json-v1, strace -c summaries, "
    "PyTorch profiler traces and Nsight SQLite"
)
_JSON_OPENING = re.compile(r'\{\s*(?:["}]|\Z)|\[\s*[\[\]{"]')
_CALL = re.compile(r"^(?:\[pid +\d+\] )?[\d:. ]*+[a-z_0-9]++\(.*\) += (?:-?\d|\?)", re.MULTILINE)
_TRACER_ERROR = re.compile(r"^(?:/\S*/)?strace: (?!Process \d+ (?:at|de)tached).*", re.MULTILINE)
_LOOKED_AT = 20_000


def why_no_trace(text: str) -> str:
    text = text.strip()
    if not text:
        return "the file is empty"
    if _JSON_OPENING.match(text):
        return _about_json(text)
    opening = text[:_LOOKED_AT]
    if _CALL.search(opening):
        return "this is a call-by-call log with no summary table; record it with strace -c or -C"
    if complaint := _TRACER_ERROR.search(opening):
        return f"the file holds no trace, only a message from strace: {quoted(complaint[0])}"
    first, _, rest = text.partition("\n")
    quote = quoted(first)
    if rest:
        quote += " and " + counted(rest.count("\n") + 1, "more line")
    if first.startswith("[renacer:") and not rest:
        return f"the file holds only renacer's banner, and no trace: {quote}; record it again"
    # Nothing tells a program's output from any other text, so this must serve both.
    return f"the file holds only a banner or program output, and no trace: {quote}; {_READABLE}"


def _about_json(text: str) -> str:
    try:
        data = parse_json(text)
    except FormatError as error:
        return f"{error}; {_READABLE}"
    if isinstance(data, dict) and "syscalls" in data and "format" not in data:
        return f'this JSON has "syscalls" but no "format": "renacer-json-v1"; {_READABLE}'
    keys = f", with the keys {quoted(', '.join(data))}" if isinstance(data, dict) and data else ""
    return f"this JSON is not a trace{keys}; {_READABLE}"
