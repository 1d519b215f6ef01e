"""Chrome's trace format, which is the JSON that the PyTorch profiler writes."""

import json
import re
from typing import Any

from perfnb.formats.gpu.foreign import about_chrome, about_json
from perfnb.formats.gpu.kineto import condense, trace_of
from perfnb.model.errors import FormatError
from perfnb.model.gpu import GpuTrace

_OPENING = re.compile(r'\s*(?:\Z|\{(?!\s*"format"\s*:\s*"perfnb-)|\[\s*(?:\{|\Z))')
# Within a JSON string the quotes would be escaped, so these match only keys. The profiler writes the other
# two before its events, so they mark a trace that was cut short early.
_TRACE_KEY = re.compile(r'"(?:traceEvents|schemaVersion|deviceProperties)"\s*:')
_EVENT_KEY = re.compile(r'"ph"\s*:\s*"')
_LIST = re.compile(r"\s*\[")
_CLOSER = re.compile(r"[]}]")
# The profiler prints its JSON by hand: Windows paths have gone out unescaped, and a bandwidth is a quotient
# that may be no number.
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
_BARE_WORD = re.compile(r'(?<=":)\s*-?(?:inf|nan|N/A)(?=\s*[,}])')


def may_be_chrome(opening: str) -> bool:
    """Whether the start of a text makes the rest worth reading."""
    return bool(_OPENING.match(opening))


def read_chrome(text: str) -> GpuTrace | None:
    """Read a Chrome trace, or return ``None`` if the text is not one."""
    if foreign := about_json(text):
        raise FormatError(foreign)
    if not (_EVENT_KEY if _LIST.match(text) else _TRACE_KEY).search(text):
        return None
    data = _parse(text)
    if isinstance(data, list):
        data = {"traceEvents": data}
    if not isinstance(data, dict) or "traceEvents" not in data:
        return None
    if not isinstance(data["traceEvents"], list):
        raise FormatError("the trace is damaged: its traceEvents is not a list")
    if not (trace := trace_of(data["traceEvents"], data)):
        raise FormatError(about_chrome(text))
    return trace


def _parse(text: str) -> object:
    try:
        return _loads_or_mend(text)
    except json.JSONDecodeError as error:
        where = f"at line {error.lineno:,}, column {error.colno:,}"
        at_end = error.msg != "Extra data" and not _CLOSER.search(error.doc, error.pos)
        if at_end or error.msg.startswith("Unterminated"):
            raise FormatError(f"the trace is truncated: its JSON is cut short {where}") from None
        raise FormatError(f"the trace is not valid JSON ({error.msg}) {where}") from None
    except RecursionError:
        raise FormatError("the trace's JSON nests too deeply") from None
    except ValueError:
        raise FormatError("the trace holds a number that is too long to read") from None


def _loads_or_mend(text: str) -> object:
    try:
        return _loads(text)
    except json.JSONDecodeError as error:
        bare_word = text.startswith(("inf", "-inf", "nan", "-nan", "N/A"), error.pos)
        if not bare_word and "escape" not in error.msg:
            raise
    text = _ESCAPE.sub(lambda match: match[0] if match[1] else "/", text)
    return _loads(_BARE_WORD.sub(" null", text))


def _loads(text: str) -> object:
    # Fractions stay text: a float holds microseconds since 1970 only to a quarter of one.
    return json.loads(text, object_hook=_on_object, parse_float=str, strict=False)


def _on_object(fields: dict[str, Any]) -> object:
    """A JSON object hook that drops host operators and stacks, which are most of a trace, to save memory."""
    return condense(fields) if "ph" in fields and "traceEvents" not in fields else fields
