"""Decoding a ring buffer's bytes into columns of calls, with NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from perfnb.collect.syscalls.perf.protocol import LOG_ENTRIES

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Column = NDArray[np.int64]

_SAMPLE = 9  # PERF_RECORD_SAMPLE
# After the header and the time come the raw data's size and the fields that all tracepoints share.
_START = [
    ("kind", "<u4"),
    ("misc", "<u2"),
    ("size", "<u2"),
    ("time", "<i8"),
    ("shared", "V12"),
    ("number", "<i8"),
]
ENTER = np.dtype([*_START, ("args", "<i8", 6), ("padding", "V4")])
EXIT = np.dtype([*_START, ("result", "<i8"), ("padding", "V4")])
_PAIR = np.dtype([("enter", ENTER), ("exit", EXIT)])


class Calls(NamedTuple):
    """Calls that have returned, in order."""

    number: Column
    args: Column
    result: Column
    began_ns: Column
    ended_ns: Column
    read_bytes: Column
    read_records: Column
    """How much of the data lies up to the end of each."""

    def pick(self, which: slice | NDArray[np.bool_]) -> Calls:
        return Calls(*(column[which] for column in self))


class Decoded(NamedTuple):
    calls: Calls
    unfinished: tuple[int, list[int]] | None
    """The number and arguments of a last call that has not returned."""
    records: int


def decode(data: bytes) -> Decoded:
    pairs = np.frombuffer(data, _PAIR, len(data) // _PAIR.itemsize)
    enters, exits = pairs["enter"], pairs["exit"]
    if len(data) == pairs.nbytes and _all_are(enters, ENTER) and _all_are(exits, EXIT):
        ordinals = np.arange(1, len(pairs) + 1)
        return Decoded(_calls(enters, exits, ordinals * _PAIR.itemsize, ordinals * 2), None, 2 * len(pairs))
    return _decode_irregular(data)


def lines_at(log: bytes, moments_ns: Column, unknown: int) -> Column:
    """The line that a line log shows for each moment."""
    if len(log) != 16 * LOG_ENTRIES:
        return np.full(len(moments_ns), unknown)
    times, lines = np.frombuffer(log, np.int64).reshape(2, -1)
    used = int((times < times[0]).argmax()) or LOG_ENTRIES  # older ones are left from the last round
    places = np.searchsorted(times[:used], moments_ns, side="right") - 1
    return np.where(places < 0, unknown, lines[places])


def entries_since(log: bytes, moment_ns: int) -> int:
    return int(np.count_nonzero(np.frombuffer(log, np.int64, len(log) // 16) > moment_ns))


def _all_are(records: NDArray[np.void], kind: np.dtype[np.void]) -> bool:
    return bool((records["kind"] == _SAMPLE).all() and (records["size"] == kind.itemsize).all())


def _decode_irregular(data: bytes) -> Decoded:
    """Decode records that do not pair up: a call is unfinished or refused by seccomp, or events were lost."""
    found: list[tuple[bytes, int, int]] = []
    offset = records = 0
    entry = b""
    while offset < len(data):
        size = max(int.from_bytes(data[offset + 6 : offset + 8], "little"), 8)
        record, offset = data[offset : offset + size], offset + size
        is_sample = record[0] == _SAMPLE
        records += is_sample
        if is_sample and size == EXIT.itemsize and entry:
            found.append((entry + record, offset, records))
        entry = record if is_sample and size == ENTER.itemsize else b""
    pairs = np.frombuffer(b"".join(pair for pair, _, _ in found), _PAIR)
    ends, counts = (np.array([each[column] for each in found], np.int64) for column in (1, 2))
    last = np.frombuffer(entry, ENTER)
    unfinished = (int(last["number"][0]), last["args"][0].tolist()) if entry else None
    return Decoded(_calls(pairs["enter"], pairs["exit"], ends, counts), unfinished, records)


def _calls(enters: NDArray[np.void], exits: NDArray[np.void], ends: Column, counts: Column) -> Calls:
    number, result, began, ended = (
        np.ascontiguousarray(column)
        for column in (enters["number"], exits["result"], enters["time"], exits["time"])
    )
    return Calls(number, enters["args"], result, began, ended, ends, counts)
