"""Converting the helper's plain values to the model's records."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from perfnb.model import syscalls
from perfnb.model.reasons import Kind, Reason
from perfnb.model.syscalls import Cores, FileUse, IoPatterns, OthersStops, Repeat, SyscallRow, SyscallTrace

if TYPE_CHECKING:
    from perfnb.collect.syscalls import protocol

KINDS: protocol.Kinds = {
    "small_bytes": syscalls.SMALL_TRANSFER_BYTES,
    "reads": syscalls.READS,
    "writes": syscalls.WRITES,
    "opens": syscalls.OPENS,
    "lookups": syscalls.LOOKUPS,
    "sleeps": syscalls.SLEEPS,
}


def trace_from(result: protocol.Result) -> SyscallTrace:
    rows = tuple(
        SyscallRow(line or None, name, calls, errors, nanoseconds / 1e9, moved, importing, unsteady)
        for line, name, calls, errors, nanoseconds, moved, importing, unsteady in sorted(result["rows"])
    )
    repeats = {
        kind: tuple(Repeat(line or None, n, _short(subject), amount) for line, n, subject, amount in entries)
        for kind, entries in result["io_patterns"].items()
    }
    io_patterns = IoPatterns(**repeats, cores=_cores(result["cores"]) if result["cores"] else None)
    return SyscallTrace(
        rows,
        result["backend"],
        result["overhead_ns"] / 1e9 + sum(each.seconds for each in others_from(result).values()),
        result["gap"],
        io_patterns=io_patterns,
        streamed=result["streamed"],
        lost_events=result["lost_events"],
        import_seconds=result["import_ns"] / 1e9,
        written_bytes=result["files"]["written_bytes"],
        has_uncounted_writes=result["files"]["has_uncounted_writes"],
    )


def others_from(result: protocol.Result) -> dict[int | None, OthersStops]:
    stops = result["others_stops"].items()
    return {line or None: OthersStops(count // 2, nanoseconds / 1e9) for line, (count, nanoseconds) in stops}


def files_from(result: protocol.Result) -> FileUse:
    files = result["files"]
    return FileUse(
        changed=tuple(files["changed"]),
        appended=files["appended"],
        read=tuple(files["read"]),
        looked_up=tuple(files["looked_up"]),
        removed=tuple(files["removed"]),
        already_open=tuple(files["already_open"]),
        is_complete=files["is_complete"] and not result["gap"],
    )


def effects_from(result: protocol.Result) -> tuple[Reason, ...]:
    return tuple(
        Reason(Kind(kind), subject, line=line or None) for line, (kind, subject) in result["effects"]
    )


def _cores(seen: protocol.Cores) -> Cores:
    return Cores(
        seconds=seen["run_ns"] / 1e9,
        runnable_seconds=seen["runnable_ns"] / 1e9,
        busy_threads=seen["busy_threads"],
        busy_cpu_seconds=seen["busy_cpu_ns"] / 1e9,
        busy_delay_seconds=seen["busy_delay_ns"] / 1e9,
        line=seen["line"] or None,
    )


def _short(path: str) -> str:
    """Shorten a path so that it names neither the working folder nor the user, since evidence gets shared."""
    with suppress(OSError):
        if (folder := os.getcwd()) != "/":
            path = "." if path == folder else path.removeprefix(folder + "/")
    home = os.path.expanduser("~/")
    return "~/" + path.removeprefix(home) if home != "/" and path.startswith(home) else path
