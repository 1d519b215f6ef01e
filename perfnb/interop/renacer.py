"""Reading and writing renacer-json-v1, which lists every call."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec

from perfnb.interop.captured_text import SYSCALL_NAME, line_at
from perfnb.interop.embedded_json import object_around
from perfnb.model.errors import FormatError
from perfnb.model.syscalls import SyscallRow, SyscallTrace

FORMAT = "renacer-json-v1"
MAX_WRITTEN_CALLS = 10**6

_MARK = re.compile(r'"format"\s*:\s*"(renacer-json-[\w.-]{1,20})"')
_FAULT_OFFSET = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_RETURNS_BYTES = re.compile(
    r"(read|write)v?|p(read|write)(64|v|v2)|recv(from|msg)|send(to|msg|file)"
    r"|splice|copy_file_range|getdents64|getrandom"
)


class _Call(msgspec.Struct, gc=False):
    """One call in a renacer trace.

    Arguments and source locations are undeclared, so they are never decoded.
    """

    name: str
    result: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    duration_us: Annotated[float, msgspec.Meta(ge=0, le=2**63)] | None = None


class _Totals(msgspec.Struct):
    total_syscalls: int | None = None


class _Document(msgspec.Struct):
    syscalls: list[_Call]
    summary: _Totals | None = None
    perfnb: object = None


def read_renacer(text: str) -> SyscallTrace | None:
    """Read a renacer trace, or return ``None`` if the text has no renacer JSON in it."""
    mark = _MARK.search(text)
    if not mark:
        return None
    if mark[1] != FORMAT:
        raise FormatError(f"this is {mark[1]}, and this perfnb reads {FORMAT}")
    start, end = object_around(text, mark.start())
    if second := _MARK.search(text, end):
        raise FormatError(
            f"the file holds a second trace at {line_at(text, second.start())}; keep one run in a file"
        )
    document = _decode(text, start, end)
    calls = document.syscalls
    stated = document.summary.total_syscalls if document.summary else None
    if stated is not None and stated != len(calls):
        raise FormatError(
            f"the trace does not add up: it lists {len(calls):,} calls, and its total_syscalls is {stated:,}"
        )
    by_name: defaultdict[str, list[_Call]] = defaultdict(list)
    for call in calls:
        by_name[call.name].append(call)
    # renacer documents a duration of 0 as "timing was off".
    timed = any(call.duration_us for call in calls)
    rows = (
        _row(name, by_name[name], timed=timed, real_results=document.perfnb is None)
        for name in sorted(by_name)
    )
    return SyscallTrace(tuple(rows), FORMAT, 0.0, imported=True)


def _decode(text: str, start: int, end: int) -> _Document:
    data = text[start:end].encode(errors="replace")
    try:
        return msgspec.json.decode(data, type=_Document, strict=False)
    except msgspec.DecodeError as error:
        cause = str(error)
        if fault := _FAULT_OFFSET.fullmatch(cause):
            offset = start + len(data[: int(fault[2])].decode(errors="ignore"))
            cause = f"its JSON is not valid at {line_at(text, offset)} ({fault[1]})"
        raise FormatError(f"the trace is damaged: {cause}") from None


def _row(name: str, calls: Sequence[_Call], *, timed: bool, real_results: bool) -> SyscallRow:
    if not SYSCALL_NAME.fullmatch(name):
        raise FormatError(f"the trace is damaged: {name[:64]!r} is not the name of a syscall")
    results = [call.result for call in calls if call.result is not None]
    durations = [call.duration_us for call in calls if call.duration_us is not None]
    # A sum over only some of the calls would pass for the whole.
    known = real_results and len(results) == len(calls)
    moves_data = known and _RETURNS_BYTES.fullmatch(name)
    return SyscallRow(
        line=None,
        syscall=name,
        calls=len(calls),
        errors=sum(result < 0 for result in results) if known else None,
        seconds=sum(durations) / 1e6 if timed and len(durations) == len(calls) else None,
        bytes=sum(result for result in results if result > 0) if moves_data else None,
    )


def to_renacer_json(trace: SyscallTrace, extra: Mapping[str, object]) -> str:
    """Write the counted calls as renacer JSON, sorted and one to a line.

    ``extra`` goes under the key "perfnb". The format demands arguments, results and an exit code, which
    perfnb does not keep. They are placeholders, and that key tells the reader not to take them for
    measurements.
    """
    if trace.total > MAX_WRITTEN_CALLS:
        raise FormatError(
            f"{FORMAT} lists every call, and {trace.total:,} are over the limit of {MAX_WRITTEN_CALLS:,}; "
            "use perfnb's own golden format"
        )
    lines: list[str] = []
    for name, calls in sorted(trace.by_name().items()):
        if trace.counts(name):
            lines += ["    " + json.dumps({"name": name, "args": [], "result": 0})] * calls
    fields = {
        "version": '"perfnb"',  # with no number, so that an upgrade changes no golden
        "format": json.dumps(FORMAT),
        "perfnb": _indented(dict(extra)),
        "summary": _indented({"total_syscalls": trace.total, "exit_code": 0}),
        "syscalls": "[\n" + ",\n".join(lines) + "\n  ]" if lines else "[]",
    }
    return "{\n" + ",\n".join(f'  "{key}": {value}' for key, value in fields.items()) + "\n}\n"


def _indented(value: object) -> str:
    return json.dumps(value, indent=2, sort_keys=True, allow_nan=False).replace("\n", "\n  ")
